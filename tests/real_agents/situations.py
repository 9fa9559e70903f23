"""Short trials of `onward run` in the situations that users meet. Started by `__main__`, inside the namespaces."""

from __future__ import annotations

import asyncio
import json
import os
import pty
import re
import shlex
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from aiohttp import web

from tests.real_agents import task
from tests.real_agents.catalogue import AGENTS, KEY, chatgpt_token
from tests.real_agents.install import CACHE
from tests.support.clouds import Cloud
from tests.support.environment import isolate
from tests.support.onward import EXECUTABLE
from tests.support.proxy import error_response
from tests.support.samples import prose

NOWHERE = "http://127.0.0.1:9"
SITUATIONS = {}


def situation(agent):
    return lambda check: SITUATIONS.setdefault(check.__name__.replace("_", "-"), (agent, check))[1]


class User:
    """With one agent installed and set up as in the long trials."""

    def __init__(self, agent, provider, home):
        self.provider = provider
        self.home = home
        self.work = home / "work"
        self.launch = launch = AGENTS[agent].launch(CACHE / (AGENTS[agent].installed_as or agent), provider.root)
        path = f"{launch.programs}:{Path(EXECUTABLE).parent}:{os.environ['PATH']}"
        self.env = {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", "TERM": "xterm", "ONWARD_TOKENIZER": "estimate"}
        self.env |= launch.env
        if not self.work.exists():  # Another agent may share the home.
            task.prepare(self.work)
        trusted = {str(self.work): {"hasTrustDialogAccepted": True}}
        state = {"hasCompletedOnboarding": True, "projects": trusted, "customApiKeyResponses": {"approved": [KEY]}}
        for name, text in {**launch.files, ".claude.json": state}.items():
            self.write(name, text)

    def write(self, name, content):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(content if isinstance(content, str) else json.dumps(content))

    async def type(self, line, typed="", seconds=90):
        """What the shell prints for it. Output goes to a file, which a daemon cannot hold open as it would a pipe."""
        with tempfile.TemporaryFile() as output:
            options = {"cwd": self.work, "env": self.env, "stdin": subprocess.PIPE, "stdout": output, "stderr": output}
            shell = await asyncio.create_subprocess_shell(line, **options)
            await asyncio.wait_for(shell.communicate(typed.encode()), seconds)
            output.seek(0)
            print(f"$ {line}\n{(said := output.read().decode(errors='replace'))}", file=sys.stderr)
        return said

    async def comes_through(self, line, typed=""):
        before = len(self.provider.calls)
        said = await self.type(line, typed)
        counted = re.search(r"onward: (\d+) calls?, ", said)
        assert counted and int(counted[1]) >= len(self.provider.calls) - before > 0, "calls went past Onward"
        return said

    @property
    def log(self):
        return (self.home / ".local/state/onward/log/run.log").read_text()


async def eventually(condition, what):
    for _ in range(300):
        if condition():
            return
        await asyncio.sleep(0.2)
    raise AssertionError(what)


@situation("claude-code")
async def claude_keeps_its_million(user):
    await user.comes_through("onward run claude -p", prose(260_000))
    await user.comes_through("onward run claude -c -p Next.")
    assert user.provider.views[-1].tokens > 250_000 and user.log.count("action=pass") >= 2


@situation("claude-code")
async def claude_recovers_by_itself(user):
    """From an overflow in a call that Onward was told to leave alone."""
    for words in ("One.", "-c Two."):
        await user.comes_through(f"onward run claude -p {words}")
    refusals = [error_response("prompt is too long: 1000001 tokens > 1000000 maximum")]

    async def refuse_once(_):
        return refusals.pop() if refusals else None

    user.provider.intercept = refuse_once
    user.env["ANTHROPIC_CUSTOM_HEADERS"] = "X-Onward-Compact: off"
    assert "Done." in await user.type("onward run claude -c -p Three.")
    assert "being continued" in user.provider.views[-1].text


@situation("claude-code")
async def claude_settings_at_the_root(user):
    user.write("work/.claude/settings.local.json", {"env": {"ANTHROPIC_BASE_URL": user.env["ANTHROPIC_BASE_URL"]}})
    user.env["ANTHROPIC_BASE_URL"] = NOWHERE
    await user.comes_through("cd notes && onward run claude -p Hello.")


@situation("claude-code")
async def claude_setting_sources(user):
    user.write("work/.claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": NOWHERE}})
    await user.comes_through("onward run claude --setting-sources user -p Hello.")


@situation("claude-code")
async def claude_managed_settings(user):
    user.write("etc/claude-code/managed-settings.json", {"env": {"ANTHROPIC_BASE_URL": user.provider.root}})
    layers = f"lowerdir={user.home}/etc:/etc"
    subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", "/etc"], check=True)  # in this namespace only
    assert "managed settings set" in await user.type("onward run claude -p Hello.") and not user.provider.seen
    given = shlex.quote(json.dumps({"env": {"ANTHROPIC_BASE_URL": NOWHERE}}))
    assert "Done." in await user.type(f"claude --settings {given} -p Hello."), "they can be overridden after all"


@situation("claude-code")
async def claude_company_network(user):
    """The gateway has a private certificate and is known only to a proxy. Both are named in the agent's settings."""
    made = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=mock -addext subjectAltName=DNS:gateway.test"
    await user.type(f"openssl {made} -keyout ../key -out ../ca 2>/dev/null")
    secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    asked = []
    secure.load_cert_chain(user.home / "ca", user.home / "key")
    await web.TCPSite(user.provider._runner, "127.0.0.1", 8443, ssl_context=secure).start()

    async def pipe(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1])
        onward_reader, onward_writer = await asyncio.open_connection("127.0.0.1", 8443)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, onward_writer), pipe(onward_reader, writer), return_exceptions=True)

    await asyncio.start_server(tunnel, "127.0.0.1", 3128)
    variables = {"ANTHROPIC_BASE_URL": "https://gateway.test", "NODE_EXTRA_CA_CERTS": str(user.home / "ca")}
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:3128")
    user.write(".claude/settings.json", {"env": variables | proxies})
    await user.comes_through("onward run claude -p Hello.")
    assert b"gateway.test:443" in asked and not any(b"127.0.0.1" in each for each in asked), asked


@situation("claude-code")
async def claude_in_the_background(user):
    said = await user.type("onward run claude --bg 'First task.'")
    await eventually(lambda: "action=pass" in user.log, "the session's call did not come through")
    await user.type("claude --bg 'Second task.'")
    await eventually(lambda: any("Second task." in seen.text for seen in user.provider.views), "a plain one failed")
    await user.type("claude daemon stop --any")
    assert "stays up" in said
    await eventually(
        lambda: subprocess.run(["pgrep", "-f", "onward.cli.commands.run.host"], stdout=2).returncode,
        "it stays for ever",
    )


@situation("claude-code")
async def claude_compact_gets_the_view(user):
    user.provider.reply = task.ToolUser(lambda path: task.Call("Bash", {"command": f"cat {path}"}), said=9000)
    run = "onward run claude --model claude-sonnet-4-6 --allowedTools 'Bash(cat *)'"
    assert " 0 compactions" not in await user.comes_through(f"{run} -p Review.")
    before = user.provider.views[-1]
    summaries = len(user.provider.summaries)
    user.provider.reply = task.Reply(prose(900))
    await user.comes_through(f"{run} -c -p /compact")
    assert user.provider.views[-1].tokens < before.tokens + 20_000 and len(user.provider.summaries) == summaries
    await user.comes_through(f"{run} -c -p Next.")
    assert "model_switch" not in user.log and "by itself" not in user.log


@situation("claude-code")
async def claude_in_a_terminal(user):
    user.write(".claude/settings.json", {"statusLine": {"type": "command", "command": "onward status"}})
    (keyboard, terminal) = pty.openpty()
    screen = bytearray()
    asyncio.get_running_loop().add_reader(keyboard, lambda: screen.extend(os.read(keyboard, 1 << 16)))
    options = {"cwd": user.work, "env": user.env, "stdin": terminal, "stdout": terminal, "stderr": terminal}
    await asyncio.create_subprocess_exec("setsid", "--ctty", EXECUTABLE, "run", "claude", **options)
    for awaited, keys in (("nocallsyet", "Hello."), ("fit:sent", "/exit"), ("--resume", ""), ("Session:", "")):

        def is_shown(words=awaited):
            return words in re.sub(r"\x1b\[[\d;?]*\w|\s", "", screen.decode(errors="replace"))

        await eventually(is_shown, f"{awaited} never showed")
        for typed in filter(None, [keys, keys and "\r"]):
            os.write(keyboard, typed.encode())
            await asyncio.sleep(1)
    assert b"#token=" in screen


@situation("pi")
async def pi_on_a_chatgpt_login(user):
    login = {"type": "oauth", "access": chatgpt_token(), "refresh": KEY, "expires": 4 * 10**12, "accountId": "account"}
    user.write(".pi/agent/auth.json", {"openai-codex": login})
    user.write(".pi/agent/models.json", {"providers": {"openai-codex": {"baseUrl": user.provider.root}}})
    await user.type("onward run pi --provider openai-codex --model gpt-5.4 -p Hello.")
    arrived = [seen.request for seen in user.provider.others if seen.request.path == "/codex/responses"]
    assert arrived and {each.method for each in arrived} == {"POST"} and "call session=" in user.log


@situation("codex")
async def codex_with_a_keyring(user):
    """There is no keyring here, so Codex cannot say which log-in it has."""
    user.write(".codex/config.toml", 'cli_auth_credentials_store = "keyring"')
    user.env["OPENAI_API_KEY"] = KEY
    assert "--upstream" in await user.type("onward run codex exec Hello.")
    user.write(".codex/config.toml", "")
    await user.type("codex login --with-api-key", KEY)
    user.write(".codex/config.toml", 'cli_auth_credentials_store = "auto"')
    del user.env["OPENAI_API_KEY"]
    assert "--upstream https://api.openai.com/v1" in await user.type("onward setup codex")


@situation("qwen")
async def qwen_with_two_env_files(user):
    settings = json.loads(user.launch.files[".qwen/settings.json"])
    user.write(".qwen/settings.json", {name: value for name, value in settings.items() if name != "modelProviders"})
    user.write(".qwen/.env", f"OPENAI_BASE_URL={user.provider.url}\nOPENAI_API_KEY={KEY}")
    user.write("work/.env", "DEBUG=")
    await user.comes_through("onward run qwen -p Hello.")


@situation("gemini")
async def gemini_with_only_a_key(user):
    """With no way of signing in chosen, it refuses the variable for a base URL."""
    settings = json.loads(user.launch.files[".gemini/settings.json"])
    del settings["security"]["auth"], user.env["GOOGLE_GEMINI_BASE_URL"]
    user.write(".gemini/settings.json", settings)
    await user.comes_through(f"onward run --upstream {user.provider.root} gemini -p Hello.")


async def set_up(user):
    """The lines that `onward setup` prints, pasted into a shell."""
    agent, *arguments = map(str, user.launch.commands[0])
    lines = json.loads(await user.type(f"onward setup {agent} --json"))
    user.write("serve.log", "")
    for line in lines["serve"]:
        await user.type(f"{line} >> ../serve.log 2>&1 &")
    await eventually(
        lambda: (user.home / "serve.log").read_text().count("listening") == len(lines["serve"]), "no proxy"
    )
    await user.type(
        f"{chr(10).join(lines['agent'])} {shlex.join(arguments)}", "Hello.\n/exit\n" if agent == "aider" else ""
    )
    await asyncio.sleep(0.5)
    assert (user.home / "serve.log").read_text().count(" call ") >= len(user.provider.calls) > 0


SITUATIONS |= {
    f"setup-{name}": (name, set_up) for name in ("claude-code", "codex", "opencode", "aider", "qwen", "pi", "gemini")
}


async def main(name):
    agent, check = SITUATIONS[name]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        async with Cloud(1_000_000, rules=AGENTS[agent].rules) as provider:
            try:
                await check(User(agent, provider, Path(home)))
            except (AssertionError, TimeoutError) as error:
                print(json.dumps({"figures": {}, "problems": [f"{error!r}"]}), flush=True)
                raise
            print(json.dumps({"figures": {"calls": len(provider.calls)}, "problems": []}), flush=True)


if __name__ == "__main__":
    isolate()
    asyncio.run(main(sys.argv[1]))
