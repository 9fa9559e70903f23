"""A chat on the OpenAI SDK that stays inside its context window, using Onward's Compactor in place of a proxy.

Install Onward and `openai` in the same environment. Then run this, and type one message per line:

    python examples/compactor_loop.py gpt-4o-mini 32000
"""

import sys

from openai import OpenAI

import onward


def main(model: str, window: str) -> None:
    client = OpenAI()

    def summarise(prompt: str) -> str:
        reply = client.chat.completions.create(model=model, messages=[{"role": "user", "content": prompt}])
        return reply.choices[0].message.content

    compactor = onward.Compactor(context_window=int(window), summarise=summarise)
    messages = []  # Keep the full history here. The shortened request is only for sending.
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        reply = client.chat.completions.create(**compactor.view({"model": model, "messages": messages}))
        messages.append(reply.choices[0].message)
        print(reply.choices[0].message.content)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: compactor_loop.py MODEL WINDOW")
    main(*sys.argv[1:])
