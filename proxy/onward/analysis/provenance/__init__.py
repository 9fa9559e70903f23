"""Works out who said what in each message. docs/reference/provenance.md describes the rules.

Agents send far more than a person's words under the user role, and put some of a person's words into tool results.
Onward must keep the person's words, and must never pass off a file or a web page as theirs. Each part is classified
once, by its role, its place in its step, the tool that it answers and the agent's profile.

From the whole to the parts:

- `history`: classifies a whole history, reading only the steps that are new since the last request.
- `step`: classifies the messages of one step.
- `user_text`: classifies one text under the user role.
- `tool_results`: finds the user's words in one tool result.
- `command_output`: tells a command's output from a person's words, for agents without native tools.
- `notices`: finds what a harness's notice is about, so that a later notice can replace it.
- `model`: the types that all of these produce.
"""
