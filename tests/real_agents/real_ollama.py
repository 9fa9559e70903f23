"""A real Ollama with a 1k window, and an Onward that is told nothing but where it is.

`scripts/test-ollama` runs this file in a network namespace. The model is that of `test_llama.py`, and writes junk.
Ollama's own log is the witness of what it cut, and of how often it loaded the model.
"""

import asyncio
import contextlib
import fcntl
import os
import pty
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.client import post
from tests.support.conversation import READ_FILE, Conversation
from tests.support.onward import WAIT_TIMEOUT_SECONDS, wait_until
from tests.support.reply import Call
from tests.support.samples import prose

INSTALLED = Path(__file__).resolve().parents[2] / ".cache" / "llama"
EXECUTABLE = INSTALLED / "ollama/bin/ollama"
WEIGHTS = INSTALLED / "two-layers.gguf"
ROOT = "http://127.0.0.1:11434"
WINDOW = 1024
MODEL = "small"
RULE = "Always answer in one short sentence."
SET_INTERFACE_FLAGS = 0x8914  # SIOCSIFFLAGS
# The model's own template takes no tools.
TEMPLATE = (
    "{{ range .Tools }}{{ . }}{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}"
    "{{ range .ToolCalls }}<call>{{ .Function.Name }} {{ .Function.Arguments }}</call>{{ end }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)


class Server:
    def __init__(self, home, **variables):
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_NO_CLOUD": "1"}
        self._variables = {"OLLAMA_CONTEXT_LENGTH": str(WINDOW), "OLLAMA_DEBUG": "1", **variables}
        self._log = home / "ollama.log"
        self._start = 0

    @contextlib.contextmanager
    def running(self):
        modelfile = self._log.with_name("Modelfile")
        parameters = "PARAMETER num_thread 1\nPARAMETER num_predict 4\n"
        modelfile.write_text(f'FROM {WEIGHTS}\nTEMPLATE """{TEMPLATE}"""\n{parameters}')
        with self._log.open("wb") as log:
            process = subprocess.Popen([EXECUTABLE, "serve"], env=self.env | self._variables, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
            while subprocess.run([EXECUTABLE, "create", MODEL, "-f", modelfile], **self._quietly).returncode:
                assert process.poll() is None, self.log
                assert time.monotonic() < deadline, self.log
            yield self
        finally:
            process.terminate()
            process.wait()

    @property
    def _quietly(self):
        return {"env": self.env, "capture_output": True}

    @property
    def log(self):
        return self._log.read_text(errors="replace")[self._start :]

    @property
    def loads(self):
        return self.log.count('msg="finished setting up"')

    @property
    def evaluated_cuts(self):
        """How many prompts were cut and then given to the model. A dry run's cut is followed by no such request."""
        requests = self.log.split("[GIN]")
        return sum("truncating input" in lines and 'msg="completion request"' in lines for lines in requests)

    async def unload(self):
        """Unloads the model, and begins the log anew."""
        await post(ROOT, "ollama", {"model": MODEL, "keep_alive": 0})
        while MODEL in await self.command(ROOT, "ps"):
            await asyncio.sleep(0.02)
        self._start += len(self.log)

    async def command(self, host, *arguments):
        result = await asyncio.to_thread(
            subprocess.run,
            [EXECUTABLE, *arguments],
            env=self.env | {"OLLAMA_HOST": host.removeprefix("http://")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="module", autouse=True)
def _loopback():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == [], "no namespace"
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))


@pytest.fixture(scope="class")
def server(request, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("ollama"), **request.cls.variables).running() as running:
        yield running


@pytest.fixture
async def ollama(server):
    await server.unload()
    return server


def sums(api, steps):
    """Steps full of digits. The model has a token for each, which is three times as many as Onward expects."""
    conversation = Conversation(api, model=MODEL, cap=2).user(RULE)
    for step in range(steps):
        number = str(7 ** (100 + step))
        conversation.step(number, say=number, call=Call(READ_FILE.name, {"path": number}))
    return conversation


class TestUsualSettings:
    variables = {}  # noqa: RUF012

    async def test_alone_it_cuts_in_silence(self, ollama):
        assert (await post(ROOT, "chat", sums("chat", 4).body())).ok
        assert (ollama.evaluated_cuts, ollama.loads) == (1, 1)

    async def test_a_conversation_outlasts_its_num_ctx(self, ollama, proxies):
        proxy = await proxies(upstream="ollama", context_window=None)
        conversation = Conversation("ollama", tools=(), model=MODEL).user(RULE)
        for turn in range(6):
            conversation.assistant(prose(350, turn)).user("Go on.")
            answer = await proxy.send(conversation, options={"num_ctx": 1536, "num_predict": 2, "num_batch": 256})
            assert answer.ok, answer.raw
            assert answer.events[-1]["done"]
        assert (ollama.evaluated_cuts, ollama.loads) == (0, 1)
        assert {(event["window"], event["outcome"]) for event in await proxy.events()} == {(1536, "ok")}
        assert await proxy.events("summary")

    async def test_no_api_is_cut_though_the_setting_and_the_estimate_are_wrong(self, ollama, proxies):
        for api in ("chat", "responses", "messages", "ollama"):
            proxy = await proxies(upstream=ROOT, context_window=32_000, summary=False)
            answer = await proxy.send(sums(api, 4))
            assert answer.ok, answer.raw
            [event] = await proxy.events()
            assert (event["window"], event.get("warning", "")) == (WINDOW, "")
            assert event["attempts"] > 1, api
        assert (ollama.evaluated_cuts, ollama.loads) == (0, 1)

    async def test_a_system_prompt_beyond_the_window_is_answered_with_a_warning(self, ollama, proxies):
        proxy = await proxies(upstream="ollama", context_window=None)
        conversation = Conversation(system=prose(2 * WINDOW), tools=(), model=MODEL, cap=2).user("Hello.")
        answer = await proxy.send(conversation)
        assert (answer.ok, answer.headers["x-onward-warning"]) == (True, "truncated")

    async def test_its_command_line_works(self, ollama, proxies):
        for upstream in ("ollama", ROOT, f"{ROOT}/v1"):
            proxy = await proxies(upstream=upstream, context_window=None)
            assert MODEL in await ollama.command(proxy.root, "list")
            await ollama.command(proxy.root, "run", MODEL, "Hello.")

        ours, theirs = pty.openpty()  # Only on a terminal does `ollama run` chat.
        env = ollama.env | {"OLLAMA_HOST": proxy.root}
        process = subprocess.Popen([EXECUTABLE, "run", MODEL], env=env, stdin=theirs, stdout=theirs, stderr=theirs)
        shown = bytearray()
        asyncio.get_running_loop().add_reader(ours, lambda: shown.extend(os.read(ours, 1 << 16)))
        try:
            await wait_until(lambda: b"Send a message" in shown)
            os.write(ours, b"Hello.\r")
            await wait_until(lambda: shown.count(b"Send a message") > 1)
        finally:
            asyncio.get_running_loop().remove_reader(ours)
            process.kill()
            process.wait()
            os.close(ours)
            os.close(theirs)
        assert (await proxy.events())[-1]["dialect"] == "ollama"
        assert ollama.loads == 1


class TestAServerThatKeepsNoModelLoaded:
    variables = {"OLLAMA_KEEP_ALIVE": "0", "OLLAMA_NUM_PARALLEL": "2"}  # noqa: RUF012

    async def test_only_the_first_call_costs_another_load(self, ollama, proxies):
        proxy = await proxies(upstream="ollama", context_window=None, summary=False)
        assert (await proxy.send(sums("chat", 4))).ok
        assert ollama.loads <= 2
        await ollama.unload()
        assert (await proxy.send(sums("chat", 6))).ok
        assert (ollama.evaluated_cuts, ollama.loads) == (0, 1)
        assert {event["window"] for event in await proxy.events()} == {WINDOW}
