"""A chat whose model can look up what has left its view, through one plain function tool.

    pip install openai
    onward run --upstream openai -- python examples/recall_tool.py gpt-4o-mini

The function does no searching. Onward sees the call in the history, and shows the model its own answer instead.
"""

import sys

from openai import OpenAI

RECALL = {
    "type": "function",
    "function": {
        "name": "onward_recall",  # any name that ends like this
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
