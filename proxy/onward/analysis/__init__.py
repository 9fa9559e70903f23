"""Works out what a history means: who said what, and what each tool call did. Nothing here changes a view.

- `analyzed_history`: `AnalyzedHistory`, a history with the agent profile and token counter that analysis needs.
- `provenance/`: which text is the user's, which is the harness's, and which is tool output.
- `tools/`: tool calls paired with their results, and what kind of thing each did.
- `text/`: utilities for plain text, such as shortening it and redacting secrets.
- `quoting`: copying a part of a message into a view safely.
- `recall_channel`: how a model can ask Onward for text that has left its view.
- `titles`: a session's title, from the user's first request.

A *harness* is an agent's program, as opposed to its model or its user.
"""
