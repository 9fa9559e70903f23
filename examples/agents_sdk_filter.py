"""Use Onward's Compactor in the OpenAI Agents SDK, without a proxy.

The SDK's `call_model_input_filter` hook changes what each call sends, and leaves the agent's own history whole.
Install Onward in the same environment, and then run:

    pip install openai-agents
    python examples/agents_sdk_filter.py gpt-4o-mini 32000 "Explain every file in scripts."
"""

import sys
from pathlib import Path

from agents import Agent, RunConfig, Runner, function_tool
from agents.run import CallModelData, ModelInputData

import onward

# The hook does not receive the tool definitions, so this many tokens of the context window are reserved for them.
TOOL_TOKENS = 1000


@function_tool
def read_file(path: str) -> str:
    """Reads a file below the current directory."""
    file = Path(path).resolve()
    return file.read_text(errors="replace") if file.is_relative_to(Path.cwd()) else "That is outside the project."


def main(model: str, window: str, task: str) -> None:
    compactor = onward.Compactor(context_window=int(window) - TOOL_TOKENS)

    async def shorten(data: CallModelData) -> ModelInputData:
        whole = data.model_data
        view = await compactor.aview({"instructions": whole.instructions, "input": whole.input})
        return ModelInputData(input=view["input"], instructions=whole.instructions)

    agent = Agent(name="Reader", instructions="You explain code.", model=model, tools=[read_file])
    config = RunConfig(call_model_input_filter=shorten, tracing_disabled=True)
    print(Runner.run_sync(agent, task, run_config=config, max_turns=200).final_output)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: agents_sdk_filter.py MODEL WINDOW TASK")
    main(*sys.argv[1:])
