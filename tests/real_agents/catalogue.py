"""Each real agent: where it comes from, how it is pointed at a server, and how it is run."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tests.real_agents import task
from tests.real_agents.task import PROMPTS, Editor, ToolUser
from tests.support.provider import MODEL, Seen
from tests.support.reply import Call, Reply
from tests.support.rules import Rules

PROGRAMS = Path(__file__).with_name("programs")
KEY = "dummy"
ROOMY = 1_000_000  # the window that an agent is told of, so that it leaves compaction to Onward


@dataclass(frozen=True)
class Launch:
    commands: list[list[str | Path]]  # run one after another
    env: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)  # under HOME
    stdin: str = ""


@dataclass(frozen=True)
class Agent:
    installer: str  # "npm" or "pip"
    packages: tuple[str, ...]
    launch: Callable[[Path, str], Launch]  # from its folder and the server's root
    model: Callable[[], Callable[[Seen], Reply]]
    rules: Rules = field(default_factory=Rules)  # all but those that its own history breaks


def _openai_env(root: str) -> dict[str, str]:
    return {"OPENAI_BASE_URL": f"{root}/v1", "OPENAI_API_KEY": KEY}


def _litellm_env(root: str) -> dict[str, str]:
    return {"OPENAI_API_BASE": f"{root}/v1", "OPENAI_API_KEY": KEY, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def _native(folder: Path, pattern: str) -> Path:
    """The binary in a package's build for this platform. Install scripts, which would link it, are not run."""
    return min((folder / "node_modules").glob(pattern), key=lambda path: len(str(path)))


def _opencode(folder: Path, root: str) -> Launch:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{root}/v1", "apiKey": KEY},
        "models": {MODEL: {"limit": {"context": ROOMY, "output": 32_000}}},
    }
    config = {
        "autoupdate": False,
        "share": "disabled",
        "enabled_providers": ["onward"],
        "model": f"onward/{MODEL}",
        "provider": {"onward": provider},
    }
    off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE")
    run = [_native(folder, "opencode-linux-*/bin/opencode"), "run", "--pure"]
    return Launch(
        [[*run, PROMPTS[0]], [*run, "--continue", PROMPTS[1]]],
        {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {"npm_config_offline": "true"},
        {".config/opencode/opencode.json": json.dumps(config)},
    )


def _mini(folder: Path, root: str) -> Launch:
    command = [folder / "bin/mini", "--model", f"openai/{MODEL}", "--task", PROMPTS[0], "--yolo", "--exit-immediately"]
    return Launch([command], _litellm_env(root) | {"MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors"})


def _aider(folder: Path, root: str) -> Launch:
    limits = {"max_input_tokens": ROOMY, "max_output_tokens": 4096, "litellm_provider": "openai", "mode": "chat"}
    flags = f"""
        --model openai/{MODEL} --max-chat-history-tokens {ROOMY} --map-tokens 1024 --edit-format whole --yes-always
        --no-analytics --no-check-update --no-show-release-notes --no-show-model-warnings --no-detect-urls
        --no-gitignore --no-auto-commits --no-auto-lint --no-pretty --no-fancy-input progress.py
    """
    return Launch(
        [[folder / "bin/aider", *shlex.split(flags)]],
        _litellm_env(root),
        {".aider.model.metadata.json": json.dumps({f"openai/{MODEL}": limits})},
        task.typed_into_aider(),
    )


def _langchain(folder: Path, root: str) -> Launch:
    return Launch([[folder / "bin/python", PROGRAMS / "langchain_agent.py", *PROMPTS]], _openai_env(root))


def _openai_agents(folder: Path, root: str) -> Launch:
    env = _openai_env(root) | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    return Launch([[folder / "bin/python", PROGRAMS / "openai_agent.py", *PROMPTS]], env)


def _codex(folder: Path, root: str) -> Launch:
    config = f"""
        model = "{MODEL}"
        model_provider = "onward"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features = {{ plugins = false, apps = false }}

        [model_providers.onward]
        name = "Onward"
        base_url = "{root}/v1"
        env_key = "OPENAI_API_KEY"
        wire_api = "responses"
    """
    run = [folder / "node_modules/.bin/codex", "exec"]
    commands = [[*run, PROMPTS[0]], [*run, "resume", "--last", PROMPTS[1]]]
    return Launch(commands, {"OPENAI_API_KEY": KEY}, {".codex/config.toml": config})


def _claude_code(folder: Path, root: str) -> Launch:
    off = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
    env = dict.fromkeys((*off, "DISABLE_AUTOUPDATER"), "1") | {"ANTHROPIC_BASE_URL": root, "ANTHROPIC_API_KEY": KEY}
    run = [_native(folder, "@anthropic-ai/claude-code-linux-*/claude"), "--allowedTools", "Bash(cat *)"]
    return Launch([[*run, "--print", PROMPTS[0]], [*run, "--continue", "--print", PROMPTS[1]]], env)


def _cat(tool: str, argument: str, **fixed: str) -> Callable[[str], Call]:
    return lambda path: Call(tool, {argument: f"cat {path}", **fixed})


def _read_file(path: str) -> Call:
    return Call("read_file", {"path": path})


_SUBMIT = Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})

AGENTS = {
    "opencode": Agent(
        "npm",
        ("opencode-ai@1.19.5",),
        _opencode,
        lambda: ToolUser(_cat("bash", "command", description="Read a note")),
        Rules(alternation=False),  # its title request has two user messages
    ),
    "mini-swe-agent": Agent(
        "pip", ("mini-swe-agent==2.4.6",), _mini, lambda: ToolUser(_cat("bash", "command"), _SUBMIT)
    ),
    "aider": Agent("pip", ("aider-chat==0.86.2",), _aider, Editor),
    "langchain": Agent(
        "pip", ("langchain==1.7.1", "langchain-openai==1.8.11"), _langchain, lambda: ToolUser(_read_file)
    ),
    "codex": Agent(
        "npm",
        ("@openai/codex@0.177.3",),
        _codex,
        lambda: ToolUser(_cat("exec_command", "cmd")),
        Rules(alternation=False),  # its environment is a user message of its own
    ),
    "claude-code": Agent(
        "npm",
        ("@anthropic-ai/claude-code@2.1.358",),
        _claude_code,
        lambda: ToolUser(_cat("Bash", "command")),
        Rules(system_first=False),
    ),
    "openai-agents": Agent("pip", ("openai-agents==0.28.0",), _openai_agents, lambda: ToolUser(_read_file)),
}
