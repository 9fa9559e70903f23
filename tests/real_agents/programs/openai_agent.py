"""An OpenAI Agents SDK program that knows nothing of Onward. Each argument is one user turn."""

import asyncio
import sys
from pathlib import Path

from agents import Agent, Runner, function_tool


@function_tool
def read_file(path: str) -> str:
    """Reads a text file."""
    return Path(path).read_text()


async def main() -> None:
    agent = Agent(name="reviewer", instructions="You review notes.", model="scripted", tools=[read_file])
    items = []
    for prompt in sys.argv[1:]:
        result = Runner.run_streamed(agent, [*items, {"role": "user", "content": prompt}], max_turns=500)
        async for _ in result.stream_events():
            pass
        items = result.to_input_list()
        print(result.final_output)


asyncio.run(main())
