"""The recipes of docs/reference/gateways.md, with the real LiteLLM and Azure client. Run inside the namespaces."""

from __future__ import annotations

import asyncio
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import openai

from tests.real_agents.install import CACHE
from tests.support.environment import isolate
from tests.support.onward import Onward, until_healthy
from tests.support.provider import Provider
from tests.support.proxy import TASK, new_conversation, query_rows

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference" / "gateways.md"
LITELLM = "http://127.0.0.1:4000"
KEY = "sk-made-up-0123456789abcdef0123456789"


async def start_litellm(stack, folder, section, onward_url, provider):
    """With the settings that the page gives under that heading."""
    settings = re.search(rf"(?s)## {section}.*?```yaml\n(.*?)```", PAGE.read_text())[1]
    (folder / "litellm.yaml").write_text(settings.replace("http://127.0.0.1:8787/v1", onward_url))
    env = {"OPENAI_API_KEY": KEY, "OPENAI_API_BASE": provider.url, "LITELLM_MASTER_KEY": KEY, "HOME": str(folder)}
    command = [CACHE / "litellm/bin/litellm", "--config", folder / "litellm.yaml", "--host", "127.0.0.1"]
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            command, env=os.environ | env | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}, stdout=log, stderr=log
        )
    stack.callback(process.kill)
    await until_healthy(f"{LITELLM}/health/liveliness", process, folder / "log")


async def litellm_in_front(stack, folder, provider):
    onward = await stack.enter_async_context(Onward(folder, provider.url, "--context-window", provider.window))
    await start_litellm(stack, folder, "LiteLLM in front", onward.url, provider)
    return onward, openai.AsyncOpenAI(base_url=LITELLM, api_key=KEY)


async def litellm_behind(stack, folder, provider):
    await start_litellm(stack, folder, "LiteLLM behind", "", provider)
    onward = await stack.enter_async_context(Onward(folder, f"{LITELLM}/v1", "--context-window", provider.window))
    return onward, openai.AsyncOpenAI(base_url=onward.url, api_key=KEY)


async def azure(stack, folder, provider):
    settings = re.search(r"(?s)## Azure OpenAI.*?```toml\n(.*?)```", PAGE.read_text())[1]
    onward = await stack.enter_async_context(Onward(folder, provider.root, toml=settings))
    return onward, openai.AsyncAzureOpenAI(azure_endpoint=onward.root, api_key=KEY, api_version="2024-10-21")


RECIPES = {each.__name__.replace("_", "-"): each for each in (litellm_in_front, litellm_behind, azure)}


class Azure(Provider):
    async def _other(self, request):
        is_call = request.path == "/openai/deployments/support/chat/completions" and "api-version" in request.query
        return await (functools.partial(self._model_call, "chat") if is_call else super()._other)(request)


async def main(name):
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(Azure())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (onward, client) = await RECIPES[name](stack, folder, provider)
        conversation = new_conversation()
        for _ in range(30):
            body = conversation.work(3).body() | {"model": "support"}
            await client.chat.completions.create(**body, extra_headers={"X-Session-Id": "ticket-1"})
        await onward.stop()
        problems = {
            f"invalid requests: {provider.faults[:3]}": provider.faults,
            "the last view lacks the task or a summary": not all(
                each in provider.views[-1].text for each in (TASK, "SUMMARY-")
            ),
            "the session's name did not arrive": query_rows(onward.store, "SELECT name FROM onward_sessions")
            != [("ticket-1",)],
        }
        figures = {"api": "chat", "calls": len(provider.views), "overflows": len(provider.overflows)}
        print(json.dumps({"figures": figures, "problems": [each for each, found in problems.items() if found]}))


if __name__ == "__main__":
    isolate()
    asyncio.run(main(sys.argv[1]))
