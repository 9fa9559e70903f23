"""The SDK example is also run, past its window, in test_run.py."""

import asyncio
import os
import re
import subprocess
import sys

from onward.settings import load_settings
from tests.cli.command import EXAMPLES
from tests.support.provider import MODEL
from tests.support.reply import Call, Reply


async def output(*command, onward, cwd=None):
    env = {**os.environ, "OPENAI_BASE_URL": onward.url, "OPENAI_API_KEY": "sk-mine"}
    return await asyncio.to_thread(subprocess.check_output, command, env=env, cwd=cwd, text=True)


async def test_curl_shows_the_reply_and_what_onward_did(provider, onward):
    shown = await output("sh", EXAMPLES / "curl.sh", MODEL, onward=onward)
    assert "x-onward-action: pass" in shown
    assert "x-onward-session: curl-example" in shown
    assert "Done." in shown


async def test_the_tool_loop_reads_only_below_its_folder(provider, onward, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "inside").write_text("welcome")
    (tmp_path / "outside").write_text("private")
    paths = (".", "inside", "../outside", "absent")
    replies = iter([Reply("", tuple(Call("read_file", {"path": path}) for path in paths)), Reply("Over.")])
    provider.reply = lambda _: next(replies)
    command = (sys.executable, EXAMPLES / "tool_loop.py", MODEL, "Look.")
    assert (await output(*command, onward=onward, cwd=tmp_path / "project")).endswith("Over.\n")
    listing, inside, outside, absent = (message["content"] for message in provider.views[-1].messages[-4:])
    assert (listing, inside) == ("inside", "welcome")
    assert outside.startswith("Error")
    assert absent.startswith("Error")


def test_the_settings_file_loads_with_its_suggestions_switched_on(tmp_path):
    text = (EXAMPLES / "onward.toml").read_text()
    assert load_settings({"config": EXAMPLES / "onward.toml"}, {}).upstream
    (tmp_path / "all.toml").write_text(re.sub(r'(?m)^# (?=[\w"*.-]+ = |\[)', "", text))
    settings = load_settings({"config": tmp_path / "all.toml"}, {})
    assert settings.max_context
    assert settings.summary_model
    assert settings.window_for("qwen3-coder")
