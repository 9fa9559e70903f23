"""A chat with the OpenAI SDK that never outgrows its window, without a proxy. Type a message on each line.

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
    messages = []  # the whole history: never replace it with a view
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        reply = client.chat.completions.create(**compactor.view({"model": model, "messages": messages}))
        messages.append(reply.choices[0].message)
        print(reply.choices[0].message.content)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: compactor_loop.py MODEL WINDOW")
    main(*sys.argv[1:])
