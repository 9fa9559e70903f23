"""Works out what each tool call in a history did.

- `exchanges`: `Exchange`, a tool call with its result. Start here.
- `tool_call`: `ToolCall`, and the parsing of tool calls that an agent writes as text.
- `arguments`: reading a tool call's arguments, and guessing what an unknown tool does.
- `shell`: telling the shell commands that only read from all others.
- `files`: which files a tool call is about.
- `results`: a result's own output, and how easily it could be had again.
- `call_lines`: an exchange described in one line.
"""
