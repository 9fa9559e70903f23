"""Each real agent: where it comes from, how it is pointed at a server, and how it is run."""

from __future__ import annotations

import base64
import json
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tests.real_agents import task
from tests.real_agents.task import PROMPTS, Editor, Recaller, ToolUser
from tests.support.clouds import AWS
from tests.support.converse import Bedrock
from tests.support.ollama import Ollama
from tests.support.provider import MODEL, Provider, ReceivedRequest
from tests.support.reply import Call, Reply
from tests.support.rules import OrderingRules

PROGRAMS = Path(__file__).with_name("programs")
KEY = "dummy"
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none", "NO_GCE_CHECK": "true"}
THIRD_OF_THE_TASK = 24_576  # a window that the task's history fills three times
ROOMY = 1_000_000  # the window that an agent is told of, so that it leaves compaction to Onward


@dataclass(frozen=True)
class Launch:
    commands: list[list[str | Path]]  # run one after another
    env: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)  # under HOME
    stdin: str = ""
    programs: Path | None = None  # the folder of its command, if `onward run` starts it by name


@dataclass(frozen=True)
class Agent:
    installer: str  # "npm" or "pip"
    packages: tuple[str, ...]
    launch: Callable[[Path, str], Launch]  # from its folder and the server's root
    model: Callable[[], Callable[[ReceivedRequest], Reply]]
    rules: OrderingRules = field(default_factory=OrderingRules)  # all but those that its own history breaks
    installed_as: str = ""  # another trial's folder
    window: int = 0  # that of the provider, where the trial is at the agent's real one and Onward is not told
    small: int = 32_768  # the window otherwise; twice its system prompt and tools at least
    is_login: bool = False
    stored_by: str = ""  # how its requests refer to a history that the provider stores, if they do
    provider: type[Provider] | None = None  # for an API that the usual providers do not speak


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
        "enabled_providers": ["mine"],
        "model": f"mine/{MODEL}",
        "provider": {"mine": provider},
    }
    off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE")
    run = ["opencode", "run", "--pure"]
    return Launch(
        [[*run, PROMPTS[0]], [*run, "--continue", PROMPTS[1]]],
        {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {"npm_config_offline": "true"},
        {".config/opencode/opencode.json": json.dumps(config)},
        programs=_native(folder, "opencode-linux-*/bin/opencode").parent,
    )


def _mini(folder: Path, root: str) -> Launch:
    command = [folder / "bin/mini", "--model", f"openai/{MODEL}", "--task", PROMPTS[0], "--yolo", "--exit-immediately"]
    return Launch([command], _litellm_env(root) | {"MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors"})


def _aider(folder: Path, root: str) -> Launch:
    limits = {"max_input_tokens": ROOMY, "max_output_tokens": 4096, "litellm_provider": "openai", "mode": "chat"}
    flags = f"""
        --model openai/{MODEL} --map-tokens 1024 --edit-format whole --yes-always
        --no-analytics --no-check-update --no-show-release-notes --no-show-model-warnings --no-detect-urls
        --no-gitignore --no-auto-commits --no-auto-lint --no-pretty --no-fancy-input progress.py
    """
    return Launch(
        [["aider", *shlex.split(flags)]],
        _litellm_env(root),
        {".aider.model.metadata.json": json.dumps({f"openai/{MODEL}": limits})},
        task.typed_into_aider(),
        folder / "bin",
    )


def _langchain(folder: Path, root: str) -> Launch:
    return Launch([[folder / "bin/python", PROGRAMS / "langchain_agent.py", *PROMPTS]], _openai_env(root))


def _chat_ollama(folder: Path, root: str) -> Launch:
    env = {"OLLAMA_HOST": root, "ONWARD_UPSTREAM": root}
    return Launch([[folder / "bin/python", PROGRAMS / "ollama_agent.py", *PROMPTS]], env)


def _boto3(folder: Path, root: str) -> Launch:
    env = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": root, "AWS_DEFAULT_REGION": "eu-west-1", **AWS, **NO_METADATA}
    env |= {"ONWARD_UPSTREAM": root, "ONWARD_AWS_SIGN": "on"}
    return Launch([[folder / "bin/python", PROGRAMS / "boto3_agent.py", *PROMPTS]], env)


def _openai_agents(folder: Path, root: str, program: str = "openai_agent.py") -> Launch:
    env = _openai_env(root) | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    return Launch([[folder / "bin/python", PROGRAMS / program, *PROMPTS]], env)


def _vercel(folder: Path, root: str) -> Launch:
    program = shutil.copy(PROGRAMS / "vercel_agent.mjs", folder)  # beside the packages that it imports
    return Launch([["node", program, *PROMPTS]], _openai_env(root))


def chatgpt_token() -> str:
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"}
    claims = json.dumps({"exp": 4_000_000_000, "https://api.openai.com/auth": account})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.{KEY}"


def _chatgpt_login() -> str:
    token = chatgpt_token()
    tokens = {"id_token": token, "access_token": token, "refresh_token": KEY, "account_id": "account"}
    return json.dumps({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2096-01-01T00:00:00Z"})


def _codex(folder: Path, root: str, model: str = "", is_login: bool = False) -> Launch:
    """With a real `model`, through its built-in provider."""
    own = (
        f'model_provider = "mine"\nmodel_providers.mine = {{ name = "Mine", base_url = "{root}/v1", env_key = "KEY" }}'
    )
    config = f"""
        model = "{model or MODEL}"
        {f'openai_base_url = "{root}/v1"' if model else own}
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features = {{ plugins = false, apps = false }}
    """
    files = {".codex/config.toml": config} | ({".codex/auth.json": _chatgpt_login()} if is_login else {})
    commands = [["codex", "exec", PROMPTS[0]], ["codex", "exec", "resume", "--last", PROMPTS[1]]]
    env = {} if is_login else {"CODEX_API_KEY" if model else "KEY": KEY}
    return Launch(commands, env, files, programs=folder / "node_modules/.bin")


def _claude_code(folder: Path, root: str, model: str = "", is_login: bool = False) -> Launch:
    """With a log-in, its upstream is in its settings, which beat any variable."""
    off = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
    env = dict.fromkeys((*off, "DISABLE_AUTOUPDATER"), "1")
    upstream = {"ANTHROPIC_BASE_URL": root}
    login = {"accessToken": f"sk-ant-oat01-{KEY}", "expiresAt": 4 * 10**12, "scopes": ["user:inference"]}
    files = {".claude/settings.json": {"env": upstream}, ".claude/.credentials.json": {"claudeAiOauth": login}}
    run = ["claude", *(["--model", model] if model else []), "--allowedTools", "Bash(cat *)"]
    return Launch(
        [[*run, "--print", PROMPTS[0]], [*run, "--continue", "--print", PROMPTS[1]]],
        env if is_login else env | upstream | {"ANTHROPIC_API_KEY": KEY},
        {name: json.dumps(content) for name, content in files.items() if is_login},
        programs=_native(folder, "@anthropic-ai/claude-code-linux-*/claude").parent,
    )


def _qwen(folder: Path, root: str) -> Launch:
    model = {"id": MODEL, "baseUrl": f"{root}/v1", "envKey": "KEY", "generationConfig": {"contextWindowSize": ROOMY}}
    settings = {
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
        "memory": {"enableManagedAutoMemory": False},
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": MODEL, "skipLoopDetection": True},
        "modelProviders": {"openai": [model]},
    }
    allowed = ["--allowed-tools", "run_shell_command"]
    commands = [["qwen", "-p", PROMPTS[0], *allowed], ["qwen", "--continue", "-p", PROMPTS[1], *allowed]]
    files = {".qwen/settings.json": json.dumps(settings)}
    return Launch(commands, {"KEY": KEY}, files, programs=folder / "node_modules/.bin")


def _pi(folder: Path, root: str) -> Launch:
    provider = {"baseUrl": f"{root}/v1", "api": "openai-completions", "apiKey": KEY, "models": [{"id": MODEL}]}
    run = ["pi", "--provider", "mine", "--model", MODEL]
    return Launch(
        [[*run, "-p", PROMPTS[0]], [*run, "-c", "-p", PROMPTS[1]]],
        {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"},
        {".pi/agent/models.json": json.dumps({"providers": {"mine": provider}})},
        programs=folder / "node_modules/.bin",
    )


def _gemini(folder: Path, root: str) -> Launch:
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "model": {"name": "gemini-3.1-pro-preview", "disableLoopDetection": True},
    }
    return Launch(
        [["gemini", "--yolo", "-p", PROMPTS[0]], ["gemini", "--yolo", "--resume", "latest", "-p", PROMPTS[1]]],
        {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": root, **NO_METADATA},
        {".gemini/settings.json": json.dumps(settings)},
        programs=folder / "node_modules/.bin",
    )


def _claude_on(cloud: str, folder: Path, root: str) -> Launch:
    """On Vertex it bears a token as it would for a gateway, since asking Google for one needs the network."""
    launch = _claude_code(folder, root)
    aws = {"AWS_REGION": "eu-west-1", **AWS}
    skips = {f"CLAUDE_CODE_SKIP_{cloud}_AUTH": "1", "ANTHROPIC_AUTH_TOKEN": KEY}
    own = {
        "BEDROCK": {"ANTHROPIC_BEDROCK_BASE_URL": root, **aws},
        "MANTLE": {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{root}/anthropic", **aws},
        "ANTHROPIC_AWS": {"ANTHROPIC_AWS_BASE_URL": f"{root}/anthropic", "ANTHROPIC_AWS_WORKSPACE_ID": "w", **aws},
        "VERTEX": {"ANTHROPIC_VERTEX_BASE_URL": f"{root}/v1", "ANTHROPIC_VERTEX_PROJECT_ID": "p", **skips},
        "FOUNDRY": {"ANTHROPIC_FOUNDRY_BASE_URL": f"{root}/anthropic", "ANTHROPIC_FOUNDRY_API_KEY": KEY},
        "ANTHROPIC_GOOGLE_CLOUD": {"ANTHROPIC_GOOGLE_CLOUD_BASE_URL": root, **skips},
    }[cloud]
    env = {name: value for name, value in launch.env.items() if not name.startswith("ANTHROPIC_")}
    return replace(launch, env=env | own | NO_METADATA | {f"CLAUDE_CODE_USE_{cloud}": "1", "CLOUD_ML_REGION": "global"})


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
        OrderingRules(alternation=False),  # its title request has two user messages
    ),
    "mini-swe-agent": Agent(
        "pip", ("mini-swe-agent==2.4.6",), _mini, lambda: ToolUser(_cat("bash", "command"), _SUBMIT)
    ),
    "aider": Agent("pip", ("aider-chat==0.86.2",), _aider, Editor),
    "langchain": Agent(
        "pip", ("langchain==1.7.1", "langchain-openai==1.8.11"), _langchain, lambda: ToolUser(_read_file)
    ),
    "langchain-ollama": Agent(
        "pip",
        ("langchain==1.7.1", "langchain-ollama==1.2.0", "ollama==0.6.5"),
        _chat_ollama,
        lambda: ToolUser(_read_file),
        small=THIRD_OF_THE_TASK,
        provider=Ollama,
    ),
    "boto3": Agent(
        "pip", ("boto3==1.45.11",), _boto3, lambda: ToolUser(_read_file), small=THIRD_OF_THE_TASK, provider=Bedrock
    ),
    "codex": Agent(
        "npm",
        ("@openai/codex@0.177.3",),
        _codex,
        lambda: ToolUser(_cat("exec_command", "cmd")),
        OrderingRules(alternation=False),  # its environment is a user message of its own
    ),
    "claude-code": Agent(
        "npm",
        ("@anthropic-ai/claude-code@2.1.358",),
        _claude_code,
        lambda: ToolUser(_cat("Bash", "command")),
        OrderingRules(system_first=False),
    ),
    "qwen": Agent(
        "npm",
        ("@qwen-code/qwen-code@0.24.4",),
        _qwen,
        lambda: ToolUser(_cat("run_shell_command", "command")),
        small=65_536,
    ),
    "pi": Agent("npm", ("@earendil-works/pi-coding-agent@1.10.0",), _pi, lambda: ToolUser(_cat("bash", "command"))),
    "gemini": Agent(
        "npm",
        ("@google/gemini-cli@0.61.0",),
        _gemini,
        lambda: ToolUser(_cat("run_shell_command", "command")),
        rules=OrderingRules(unique_ids=False),  # a session that it resumes has each result twice
        small=49_152,
    ),
    "openai-agents": Agent("pip", ("openai-agents==0.28.0",), _openai_agents, lambda: ToolUser(_read_file)),
    "openai-agents-chained": Agent(
        "pip",
        ("openai-agents==0.30.0",),
        partial(_openai_agents, program="openai_chaining_agent.py"),
        lambda: ToolUser(_read_file),
        small=THIRD_OF_THE_TASK,
        stored_by="previous_response_id",
    ),
    "vercel": Agent(
        "npm",
        ("ai@7.1.5", "@ai-sdk/openai@4.0.133", "zod@4.6.7"),
        _vercel,
        lambda: ToolUser(_read_file),
        small=THIRD_OF_THE_TASK,
        stored_by="item_reference",
    ),
}


def _variants(name: str, launch: Callable[..., Launch], window: int, tool: str, argument: str) -> dict[str, Agent]:
    """At the agent's real window, with a key and with a log-in; and asking for what has left the view."""
    base = replace(AGENTS[name], installed_as=name)
    cat = _cat(tool, argument)
    real = replace(base, launch=launch, window=window, model=lambda: ToolUser(cat, said=task.SAID_AT_LENGTH))
    return {
        f"{name}-real": real,
        f"{name}-login": replace(real, launch=partial(launch, is_login=True), is_login=True),
        f"{name}-recall": replace(base, model=lambda: Recaller(ToolUser(cat), tool, argument)),
    }


AGENTS |= _variants("claude-code", partial(_claude_code, model="claude-sonnet-4-6"), 1_000_000, "Bash", "command")
AGENTS |= _variants("codex", partial(_codex, model="gpt-5.4"), 1_050_000, "exec_command", "cmd")
AGENTS |= {
    f"claude-code-{cloud.lower().replace('_', '-')}": replace(
        AGENTS["claude-code"], launch=partial(_claude_on, cloud), installed_as="claude-code"
    )
    for cloud in ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
}
