"""A chat in which the model can search the messages that Onward has compacted, through one function tool.

    pip install openai
    onward run --upstream openai -- python examples/recall_tool.py gpt-4o-mini

This program does no searching, and returns a placeholder as the tool's result. Onward sees the tool call in the next
request, and replaces the placeholder with matching passages from the full history.
"""

import sys

from openai import OpenAI

RECALL = {
    "type": "function",
    "function": {
        "name": "onward_recall",  # Any name that ends in "onward_recall" works.
        "description": "Brings back earlier parts of this conversation. Give a few words, or a reference such as @42.",
        "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    },
}


def main(model: str) -> None:
    client, messages = OpenAI(), []
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        while True:
            message = client.chat.completions.create(model=model, messages=messages, tools=[RECALL]).choices[0].message
            messages.append(message.to_dict())
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": "Recall is not available."})
        print(message.content)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: recall_tool.py MODEL")
    main(sys.argv[1])
