"""A plain tool loop with the OpenAI SDK. It sends its full history on every call, and leaves the size to Onward.

    pip install openai
    onward run --upstream openai -- python examples/tool_loop.py gpt-4o-mini "Explain every file in scripts."

The model can read any file below the current directory.
"""

import json
import sys
from pathlib import Path

from openai import OpenAI

READ_FILE = {
    "type": "function",
    "function": {
        "name": "read_file",
        "description": "Reads a file, or lists a directory.",
        "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    },
}


def read_file(arguments: str) -> str:
    try:
        path = Path(json.loads(arguments)["path"]).resolve()
        if not path.is_relative_to(Path.cwd()):
            return "Error: that is outside the project."
        if path.is_dir():
            return "\n".join(sorted(entry.name for entry in path.iterdir()))
        return path.read_text(errors="replace")
    except (OSError, ValueError, LookupError, TypeError) as error:
        return f"Error: {error}"


def main(model: str, task: str) -> None:
    client = OpenAI()  # The SDK reads OPENAI_BASE_URL, which `onward run` sets.
    messages = [{"role": "user", "content": task}]
    while True:
        completion = client.chat.completions.create(model=model, messages=messages, tools=[READ_FILE])
        message = completion.choices[0].message
        if not message.tool_calls:
            print(message.content)
            return
        messages.append(message.to_dict())
        for call in message.tool_calls:
            print("read_file", call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": read_file(call.function.arguments)})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: tool_loop.py MODEL TASK")
    main(*sys.argv[1:])
