"""An OpenAI Agents SDK program that leaves its history with the provider. Each argument is one user turn."""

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
    previous_id = None
    for prompt in sys.argv[1:]:
        result = await Runner.run(
            agent, prompt, max_turns=500, previous_response_id=previous_id, auto_previous_response_id=True
        )
        previous_id = result.last_response_id
        print(result.final_output)


asyncio.run(main())
