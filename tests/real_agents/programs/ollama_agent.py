"""A LangChain agent on Ollama's own API that knows nothing of Onward. Each argument is one user turn."""

import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_ollama import ChatOllama


def read_file(path: str) -> str:
    """Reads a text file."""
    return Path(path).read_text()


agent = create_agent(ChatOllama(model="scripted"), tools=[read_file], system_prompt="You review notes.")
messages = []
for prompt in sys.argv[1:]:
    state = agent.invoke({"messages": [*messages, ("user", prompt)]}, {"recursion_limit": 500})
    messages = state["messages"]
    print(messages[-1].content)
