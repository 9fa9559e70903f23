"""The entry point of the `onward` command: parses the arguments, runs one command, and turns errors into exit codes.

The commands are in `onward.cli.commands`. Each is named here as text and is imported only when it runs.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onward.cli.output import CommandError, ExitCode, warn
from onward.cli.service_defaults import default_to_service_settings
from onward.cli.wording import SUBSCRIPTION_COSTS
from onward.errors import SettingError, StoreError
from onward.store.errors import IncompatibleStoreError
from onward.upstream.address import PROVIDER_URLS

# These are the keys of `LAUNCHERS`, which is too slow to import for every command. A test keeps the two in step.
AGENTS = ("claude", "codex", "opencode", "aider", "qwen", "pi", "gemini")
DEFAULT_LISTED_SESSIONS = 50
SETTINGS_NOTE = (
    "A flag overrides its ONWARD_* variable (--max-context is ONWARD_MAX_CONTEXT), which overrides the --config file. "
    "docs/reference/configuration.md lists every setting."
)


class _SettingFlag(NamedTuple):
    metavar: str
    help: str


# The flags that give a setting. Their values stay text here, because `onward.settings` checks them for every source.
SETTING_FLAGS = {
    "upstream": _SettingFlag("URL", f"your provider's base URL, or one of: {', '.join(PROVIDER_URLS)}"),
    "anthropic-upstream": _SettingFlag("URL", "the base URL for calls in Anthropic's Messages format"),
    "host": _SettingFlag("HOST", "the address to listen on (default: 127.0.0.1)"),
    "port": _SettingFlag("PORT", "the port to listen on; 0 picks a free port (default: 8787)"),
    "workers": _SettingFlag("N", "the number of server processes (default: 1)"),
    "store": _SettingFlag(
        "PATH|URL",
        "the database of sessions: a SQLite file, a postgresql:// URL or :memory: "
        "(default: onward.db in your data directory)",
    ),
    "context-window": _SettingFlag(
        "TOKENS", "the model's context window (default: as the upstream reports, or from a built-in table)"
    ),
    "max-context": _SettingFlag("TOKENS", "keep requests under this size, even if the context window is larger"),
    "policy": _SettingFlag(
        "fit|save",
        "fit shortens the history only to stay inside the context window; "
        "save also shortens it when that lowers the cost (default: fit)",
    ),
    "summary": _SettingFlag(
        "on|off",
        "have a model write a summary for each compaction; "
        "with off, compacted requests contain your messages and a log of tool calls (default: on)",
    ),
    "aws-sign": _SettingFlag(
        "on|off", "sign calls to AWS with Onward's credentials, which every client of the proxy can then use"
    ),
    "record": _SettingFlag(
        "on|off", "store every message, so that the inspector can show any past call (default: off)"
    ),
    "tokenizer": _SettingFlag(
        "tiktoken|estimate", "how to count tokens; estimate needs no download (default: tiktoken)"
    ),
    "log-format": _SettingFlag("text|json", "the format of log lines (default: text)"),
}
UPSTREAM_FLAGS = ("upstream", "anthropic-upstream")
COMPACTION_FLAGS = ("context-window", "max-context", "policy", "summary", "tokenizer")
SERVICE_FLAGS = ("port", "store", *COMPACTION_FLAGS, "record", *UPSTREAM_FLAGS)


def main() -> int:
    """Run the command that the process's arguments name, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = build_parser()
    options = parser.parse_args()
    if options.handler is None:
        parser.print_help(sys.stderr)
        return ExitCode.BAD_INPUT
    if options.reads_service_settings:
        default_to_service_settings(options)
    try:
        exit_code = _import_handler(options.handler)(options)
        sys.stdout.flush()
        return exit_code
    except (SettingError, IncompatibleStoreError) as error:
        warn(str(error))
        return ExitCode.BAD_INPUT
    except StoreError as error:
        warn(f"The store cannot be used: {error}")
        return ExitCode.FAILURE
    except CommandError as error:
        warn(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again at exit, which would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.BROKEN_PIPE


def _import_handler(handler: str) -> Callable[[argparse.Namespace], int]:
    """Import a command's function, which is named as `module:function` within `onward.cli.commands`.

    Nothing that an import creates is garbage. So the collector is paused for it, which speeds up the start, and those
    objects are then frozen, which speeds up every later collection.
    """
    module_name, _, function_name = handler.partition(":")
    gc.disable()
    try:
        module = importlib.import_module(f"onward.cli.commands.{module_name}")
    finally:
        gc.freeze()
        gc.enable()
    function: Callable[[argparse.Namespace], int] = getattr(module, function_name)
    return function


def build_parser() -> argparse.ArgumentParser:
    """Return the parser for all commands, which `--help` lists in the order that they are added."""
    parser = argparse.ArgumentParser(
        prog="onward",
        description=(
            "Onward is a proxy that keeps an agent's requests inside the model's context window. "
            "It prunes (shortens old tool results) and compacts (replaces older messages with one message)."
        ),
        epilog=(
            "Start with `onward demo`. Then run `onward serve` and change your client's base URL, "
            "or try `onward run claude`. "
            "Run `onward COMMAND --help` for a command's options."
        ),
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    parser.set_defaults(handler=None)
    commands = _CommandList(parser)
    _add_proxy_commands(commands)
    _add_trial_commands(commands)
    _add_report_commands(commands)
    _add_session_commands(commands)
    _add_other_commands(commands)
    return parser


class _PrintVersion(argparse.Action):
    """Looks the version up only when it is asked for, unlike argparse's own action."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"onward {version('onward')}")
        parser.exit()


class _CommandList:
    """Adds commands to the parser, each with the arguments that it shares with other commands."""

    def __init__(self, parser: argparse.ArgumentParser, *, is_required: bool = False) -> None:
        self._subparsers = parser.add_subparsers(metavar="COMMAND", title="commands", required=is_required)

    def add_group(self, name: str, *, summary: str) -> _CommandList:
        """Add a command that has commands of its own, and return the list of those."""
        description = f"{summary[0].upper()}{summary[1:]}."
        parser = self._subparsers.add_parser(name, help=summary, description=description, allow_abbrev=False)
        return _CommandList(parser, is_required=True)

    def add(
        self,
        name: str,
        handler: str,
        *,
        summary: str,
        details: str,
        settings: Sequence[str] = (),
        starts_proxy: bool = False,
        has_config: bool = True,
        has_json: bool = True,
    ) -> argparse.ArgumentParser:
        """Add a command that takes the flags of these `settings`, and return the command's own parser."""
        parser = self._subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}. {details}",
            epilog=SETTINGS_NOTE if has_config and len(settings) > 1 else None,
            allow_abbrev=False,
        )
        # A command that starts a proxy, which may be for other users, must not inherit the service's single scope.
        parser.set_defaults(handler=handler, reads_service_settings="store" in settings and not starts_proxy)
        for setting in settings:
            flag = SETTING_FLAGS[setting]
            parser.add_argument(f"--{setting}", metavar=flag.metavar, help=flag.help)
        if settings and has_config:
            parser.add_argument("--config", metavar="FILE", help="a TOML file of settings")
        if has_json:
            parser.add_argument("--json", action="store_true", help="print JSON instead of text")
        return parser

    def add_for_session(self, name: str, handler: str, *, summary: str, details: str) -> argparse.ArgumentParser:
        """Add a command that acts on one stored session, and return the command's own parser."""
        parser = self.add(name, handler, summary=summary, details=details, settings=["store"])
        parser.add_argument("id", metavar="ID", help="a session's ID or name, from `onward sessions`")
        return parser


def _add_proxy_commands(commands: _CommandList) -> None:
    serve = commands.add(
        "serve",
        "serve:serve",
        summary="run the proxy",
        details="Set your agent's base URL to http://127.0.0.1:8787/v1, or leave out /v1 for an Anthropic client.",
        settings=list(SETTING_FLAGS),
        starts_proxy=True,
        has_json=False,
    )
    serve.add_argument(
        "--shadow",
        action="store_true",
        default=None,
        help="send every request unchanged and write no summaries, but record what Onward would have done",
    )

    run = commands.add(
        "run",
        "run.command:run",
        summary="run an agent or any other command through Onward",
        details=(
            f"For an AGENT ({', '.join(AGENTS)}), Onward finds the provider by itself and edits no settings file. "
            "For any other COMMAND, name the provider with --upstream or --anthropic-upstream, or in OPENAI_BASE_URL, "
            "OPENAI_API_BASE or ANTHROPIC_BASE_URL. The command then runs with those variables pointing at Onward. "
            "The exit code is the command's. "
            "With a Claude or ChatGPT subscription, the session continues past the context window, and Onward makes "
            "no summary calls with the log-in token. "
            "Two features of Claude Code need Anthropic's own URL: Remote Control is unavailable through Onward, "
            "and MCP tools are loaded on demand only if you set ENABLE_TOOL_SEARCH=true."
        ),
        settings=[*UPSTREAM_FLAGS, "store", *COMPACTION_FLAGS, "record"],
        starts_proxy=True,
        has_json=False,
    )
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the agent and its arguments")
    run.usage = "onward run [options] AGENT [ARGUMENT ...]\n       onward run [options] -- COMMAND [ARGUMENT ...]"

    _add_service_commands(commands)

    setup = commands.add(
        "setup",
        "setup:set_up",
        summary="point an agent at a proxy that stays up",
        details=(
            "With --write, Onward changes the base URL in the user settings of Claude Code or Codex, and nothing else. "
            "Run `onward service install` first. Without --write, the command only prints what to run. "
            "The upstream defaults to the provider that the agent has used until now."
        ),
        settings=["upstream", "policy", "port"],
    )
    setup.add_argument("agent", choices=AGENTS, metavar="AGENT", help=f"one of: {', '.join(AGENTS)}")
    action = setup.add_mutually_exclusive_group()
    action.add_argument("--write", action="store_true", help="change the agent's settings, and print the change")
    action.add_argument("--undo", action="store_true", help="restore the base URL that --write replaced")
    setup.add_argument(
        "--shell", choices=("sh", "powershell"), help="the shell syntax to print (default: this system's)"
    )

    status = commands.add(
        "status",
        "status:print_status",
        summary="print one line about the current session",
        details=(
            "The line shows how much of the history the last call sent, and suits an agent's status line. "
            "Without ID, the session is the `session_id` in JSON on standard input, or else the latest session."
        ),
        settings=["store"],
    )
    status.add_argument("id", nargs="?", metavar="ID", help="a session's ID or name")


def _add_service_commands(commands: _CommandList) -> None:
    actions = commands.add_group("service", summary="install the proxy as a service that starts at log-in")
    actions.add(
        "install",
        "service:install",
        summary="install and start the service",
        details=(
            "This is a systemd user unit on Linux, and a launchd agent on macOS. The flags are saved in the service's "
            "settings file. Run the command again to change them, or to restart the service. "
            "Then point an agent at it with `onward setup AGENT --write`."
        ),
        settings=SERVICE_FLAGS,
        starts_proxy=True,
        has_config=False,
        has_json=False,
    )
    actions.add(
        "status",
        "service:print_status",
        summary="say whether the service is running, and which agents use it",
        details="The exit code is 1 if it is not running.",
    )
    uninstall = actions.add(
        "uninstall",
        "service:uninstall",
        summary="restore the agents' settings, and remove the service",
        details="Stored sessions are kept.",
        has_json=False,
    )
    uninstall.set_defaults(flag_names=[flag.replace("-", "_") for flag in SERVICE_FLAGS])


def _add_trial_commands(commands: _CommandList) -> None:
    commands.add(
        "demo",
        "demo.command:run_demo",
        summary="watch a long task fail without Onward and finish with it",
        details=(
            "The demo runs the real proxy between a scripted agent and a scripted provider. "
            "It needs no API key or network, and stores nothing."
        ),
    )

    doctor = commands.add(
        "doctor",
        "doctor:diagnose",
        summary="check the service, agents, settings, store and upstream",
        details=(
            "With no flags, the checks cover the installed service, and whether Claude Code and Codex use it. "
            "The report also gives each model's context window, and the source of that size. "
            "No model is called. The exit code is 1 if a check fails."
        ),
        settings=[*UPSTREAM_FLAGS, "store", "context-window", "tokenizer"],
    )
    doctor.add_argument("--model", action="append", metavar="NAME", help="a model to report on; may be repeated")

    replay = commands.add(
        "replay",
        "replay.command:replay",
        summary="show what Onward would have done in a past session",
        details=(
            "For a log of Claude Code, Codex, opencode or pi, the report gives the session's cost, and its cost under "
            "each policy. For a saved request, the report lists each prune and compaction, and the text that replaces "
            "older messages. No model is called unless you pass --upstream."
        ),
        settings=[*COMPACTION_FLAGS, "store"],
    )
    replay.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a session ID, an agent's log, a request body, a message array or JSON Lines; may be gzipped",
    )
    replay.add_argument("--last", action="store_true", help="replay the newest log of any of those agents")
    replay.add_argument(
        "--days", type=int, metavar="N", help="total the agents' logs of the last N days, including today"
    )
    replay.add_argument("--model", metavar="NAME", help="the model to assume (default: the model named in the file)")
    replay.add_argument(
        "--upstream",
        dest="summaries_from",  # This keeps it apart from the setting `upstream`.
        metavar="URL",
        help="write summaries at this base URL with ONWARD_SUMMARY_API_KEY; the agent's own calls are never sent",
    )


def _add_report_commands(commands: _CommandList) -> None:
    sessions = commands.add(
        "sessions",
        "sessions:print_sessions",
        summary="list the stored sessions",
        details="The most recently active session comes first.",
        settings=["store"],
    )
    sessions.add_argument(
        "--search", metavar="WORDS", help="list only sessions whose user messages have all these words"
    )
    sessions.add_argument(
        "--limit",
        type=int,
        default=DEFAULT_LISTED_SESSIONS,
        metavar="N",
        help="list at most N sessions (default: %(default)s)",
    )

    savings = commands.add(
        "savings",
        "savings:print_savings",
        summary="show what calls cost, and what Onward saved",
        details=(
            "The report prices the usage that providers reported, by day and by model, "
            "and estimates the cost without Onward. " + SUBSCRIPTION_COSTS
        ),
        settings=["store"],
    )
    savings.add_argument("--days", type=int, metavar="N", help="cover only the last N days, including today")

    limits = commands.add(
        "limits",
        "store_admin:manage_limits",
        summary="show the size limits that Onward learned from providers' errors",
        details="Onward keeps requests within each limit until the limit expires.",
        settings=["store"],
    )
    limits.add_argument("--clear", action="store_true", help="delete all learned limits")


def _add_session_commands(commands: _CommandList) -> None:
    commands.add_for_session(
        "show",
        "sessions:show_session",
        summary="show what Onward did in a session",
        details="The report gives the session's totals and cost, and lists each prune and compaction.",
    )

    compact = commands.add_for_session(
        "compact",
        "sessions:compact_session",
        summary="compact a session at its next call",
        details="A running proxy needs no restart.",
    )
    compact.add_argument("--focus", default="", metavar="TEXT", help="what the summary should focus on")

    forget = commands.add_for_session(
        "forget",
        "sessions:forget_session",
        summary="delete everything that Onward has stored about a session",
        details="The agent's own copy of the history is not changed.",
    )
    forget.add_argument(
        "--all", action="store_true", help="delete the session even if it groups several unnamed conversations"
    )

    commands.add_for_session(
        "export",
        "sessions:export_session",
        summary="print a session's latest compaction as Markdown",
        details="This text replaced the older messages. Paste it into a new session to continue without Onward.",
    )


def _add_other_commands(commands: _CommandList) -> None:
    commands.add(
        "key",
        "store_admin:print_key",
        summary="print a new encryption key for ONWARD_STORE_KEY",
        details="Keep the key safe, because an encrypted store cannot be read without it.",
        has_json=False,
    )

    encrypt = commands.add(
        "encrypt",
        "store_admin:encrypt_store",
        summary="encrypt a store, or change its key",
        details=(
            "The new key is read from ONWARD_STORE_KEY. Stop every proxy that uses the store first. "
            "The command is safe to interrupt and to run again."
        ),
        settings=["store"],
    )
    encrypt.add_argument("--old-key", metavar="FILE|KEY", help="the store's current key, if it is already encrypted")

    commands.add(
        "mcp",
        "mcp_server:serve_mcp",
        summary="run an MCP server that lets a model search its compacted messages",
        details=(
            "Add this command to the MCP servers of an agent that has no shell tool. "
            "The server uses stdio, and needs the `mcp` extra."
        ),
        has_json=False,
    )
