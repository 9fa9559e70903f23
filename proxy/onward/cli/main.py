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
from onward.errors import SettingError, StoreError
from onward.store.errors import IncompatibleStoreError
from onward.upstream.address import PROVIDER_URLS

# These are the keys of `LAUNCHERS`, which is too slow to import for every command. A test keeps the two in step.
AGENTS = ("claude", "codex", "opencode", "aider", "qwen", "pi", "gemini")
DEFAULT_LISTED_SESSIONS = 50
SETTINGS_NOTE = (
    "Flags beat ONWARD_* variables (--max-context is ONWARD_MAX_CONTEXT), which beat the --config file. "
    "docs/configuration.md lists every setting."
)


class _SettingFlag(NamedTuple):
    metavar: str
    help: str


# The flags that give a setting. Their values stay text here, because `onward.settings` checks them for every source.
SETTING_FLAGS = {
    "upstream": _SettingFlag(
        "URL", f"the base URL that your agent used until now, or one of: {', '.join(PROVIDER_URLS)}"
    ),
    "anthropic-upstream": _SettingFlag("URL", "where calls in Anthropic's format go"),
    "host": _SettingFlag("HOST", "the address to listen on (default: 127.0.0.1)"),
    "port": _SettingFlag("PORT", "the port to listen on; 0 takes a free one (default: 8787)"),
    "workers": _SettingFlag("N", "processes that serve (default: 1)"),
    "store": _SettingFlag(
        "PATH|URL", "a SQLite file, a postgresql:// URL or :memory: (default: onward.db in your data directory)"
    ),
    "context-window": _SettingFlag(
        "TOKENS", "the model's window (default: a live upstream's word, else a table of models)"
    ),
    "max-context": _SettingFlag("TOKENS", "keep views under this size, to save money in a large window"),
    "policy": _SettingFlag(
        "fit|save", "fit acts only to stay inside the window; save also acts when that pays (default: fit)"
    ),
    "summary": _SettingFlag("on|off", "whether a model writes a summary for each handoff (default: on)"),
    "aws-sign": _SettingFlag(
        "on|off", "sign calls for AWS with Onward's own credentials, which lends those to its callers"
    ),
    "record": _SettingFlag(
        "on|off", "store every message, so that the inspector can show any past call (default: off)"
    ),
    "tokenizer": _SettingFlag(
        "tiktoken|estimate", "how to count tokens; estimate needs no download (default: tiktoken)"
    ),
    "log-format": _SettingFlag("text|json", "the form of log lines (default: text)"),
}
UPSTREAM_FLAGS = ("upstream", "anthropic-upstream")
COMPACTION_FLAGS = ("context-window", "max-context", "policy", "summary", "tokenizer")


def main() -> int:
    """Run the command that the process's arguments name, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = build_parser()
    options = parser.parse_args()
    if options.handler is None:
        parser.print_help(sys.stderr)
        return ExitCode.BAD_INPUT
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
        description="Keeps an unchanged agent inside its model's context window.",
        epilog="Start with `onward replay --last`, then `onward run claude`. `onward COMMAND --help` tells more.",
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

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._subparsers = parser.add_subparsers(metavar="COMMAND", title="commands")

    def add(
        self,
        name: str,
        handler: str,
        *,
        summary: str,
        details: str,
        settings: Sequence[str] = (),
        has_json: bool = True,
    ) -> argparse.ArgumentParser:
        """Add a command that takes the flags of these `settings`, and return the command's own parser."""
        parser = self._subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}. {details}",
            epilog=SETTINGS_NOTE if len(settings) > 1 else None,
            allow_abbrev=False,
        )
        parser.set_defaults(handler=handler)
        for setting in settings:
            flag = SETTING_FLAGS[setting]
            parser.add_argument(f"--{setting}", metavar=flag.metavar, help=flag.help)
        if settings:
            parser.add_argument("--config", metavar="FILE", help="a TOML file of settings")
        if has_json:
            parser.add_argument("--json", action="store_true", help="print JSON, for programs")
        return parser

    def add_for_session(self, name: str, handler: str, *, summary: str, details: str) -> argparse.ArgumentParser:
        """Add a command that acts on one stored session, and return the command's own parser."""
        parser = self.add(name, handler, summary=summary, details=details, settings=["store"])
        parser.add_argument("id", metavar="ID", help="a session's id or its name, as `onward sessions` lists them")
        return parser


def _add_proxy_commands(commands: _CommandList) -> None:
    serve = commands.add(
        "serve",
        "serve:serve",
        summary="run the proxy",
        details="Then set your agent's base URL to http://127.0.0.1:8787/v1, or leave out /v1 for an Anthropic client.",
        settings=list(SETTING_FLAGS),
        has_json=False,
    )
    serve.add_argument(
        "--shadow",
        action="store_true",
        default=None,
        help="change nothing and make no summary call, but record what would have been done",
    )

    run = commands.add(
        "run",
        "run.command:run",
        summary="run an agent, or any command, behind a proxy of its own",
        details=(
            f"An AGENT ({', '.join(AGENTS)}) needs no flag: Onward finds its upstream, and edits none of its files. "
            "For any other COMMAND, each provider whose upstream is known, from a flag or from OPENAI_BASE_URL, "
            "OPENAI_API_BASE or ANTHROPIC_BASE_URL, gets those variables pointed at Onward. The exit code is its own."
        ),
        settings=[*UPSTREAM_FLAGS, "store", *COMPACTION_FLAGS, "record"],
        has_json=False,
    )
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the agent and its arguments")
    run.usage = "onward run [options] AGENT [ARGUMENT ...]\n       onward run [options] -- COMMAND [ARGUMENT ...]"

    setup = commands.add(
        "setup",
        "agent_setup:print_setup",
        summary="print the lines that put an agent behind `onward serve`",
        details="Changes nothing.",
        settings=["port"],
    )
    setup.add_argument("agent", choices=AGENTS, metavar="AGENT", help=f"one of: {', '.join(AGENTS)}")
    setup.add_argument("--shell", choices=("sh", "powershell"), help="whose lines to print (default: this system's)")

    status = commands.add(
        "status",
        "status:print_status",
        summary="print one line about the current session",
        details="For an agent's status line. Without ID: the session that JSON on standard input names, or the latest.",
        settings=["store"],
    )
    status.add_argument("id", nargs="?", metavar="ID", help="a session's id or its name")


def _add_trial_commands(commands: _CommandList) -> None:
    commands.add(
        "demo",
        "demo.command:run_demo",
        summary="watch a long run fail directly and finish through Onward",
        details="The real proxy, with a scripted agent and provider. It needs no key or network, and keeps nothing.",
    )

    doctor = commands.add(
        "doctor",
        "doctor:diagnose",
        summary="check the settings, store, tokenizer and upstream",
        details="Says which window each model gets, and from where. Calls no model. Exits with 1 if a check fails.",
        settings=[*UPSTREAM_FLAGS, "store", "context-window", "tokenizer"],
    )
    doctor.add_argument("--model", action="append", metavar="NAME", help="a model to report on; may be repeated")

    replay = commands.add(
        "replay",
        "replay.command:replay",
        summary="show what Onward would have done in a past session",
        details=(
            "For a log of Claude Code, Codex, opencode or pi, prints what was paid and what each policy would have "
            "cost. For a saved request, prints the decisions and the handoffs. Calls no model unless given --upstream."
        ),
        settings=[*COMPACTION_FLAGS, "store"],
    )
    replay.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a session's id or log, a request body, a message array or JSON Lines; may be gzipped",
    )
    replay.add_argument("--last", action="store_true", help="find the newest log of any of those agents")
    replay.add_argument("--days", type=int, metavar="N", help="total their logs of the last N days, today included")
    replay.add_argument("--model", metavar="NAME", help="the model to assume (default: the file's)")
    replay.add_argument(
        "--upstream",
        dest="summaries_from",  # This keeps it apart from the setting `upstream`.
        metavar="URL",
        help="have summaries written here, with the key in ONWARD_SUMMARY_API_KEY; the agent's calls are never sent",
    )


def _add_report_commands(commands: _CommandList) -> None:
    sessions = commands.add(
        "sessions",
        "sessions:print_sessions",
        summary="list the stored sessions",
        details="The most recently active comes first.",
        settings=["store"],
    )
    sessions.add_argument("--search", metavar="WORDS", help="only those in which the user said all these words")
    sessions.add_argument(
        "--limit", type=int, default=DEFAULT_LISTED_SESSIONS, metavar="N", help="list at most N (default: %(default)s)"
    )

    savings = commands.add(
        "savings",
        "savings:print_savings",
        summary="total what was paid and saved",
        details="Prices the usage that providers reported, by day and by model, beside the likely bill without Onward.",
        settings=["store"],
    )
    savings.add_argument("--days", type=int, metavar="N", help="only the last N days, today included")

    limits = commands.add(
        "limits",
        "store_admin:manage_limits",
        summary="show the limits that errors have taught",
        details="They apply until they expire.",
        settings=["store"],
    )
    limits.add_argument("--clear", action="store_true", help="forget them")


def _add_session_commands(commands: _CommandList) -> None:
    commands.add_for_session(
        "show",
        "sessions:show_session",
        summary="show what was done in a session",
        details="Prints its totals and its decisions.",
    )

    compact = commands.add_for_session(
        "compact",
        "sessions:compact_session",
        summary="compact a session at its next call",
        details="A running proxy notices by itself.",
    )
    compact.add_argument("--focus", default="", metavar="TEXT", help="what the summary should dwell on")

    forget = commands.add_for_session(
        "forget",
        "sessions:forget_session",
        summary="delete all that is stored of a session",
        details="The agent's history is not touched.",
    )
    forget.add_argument("--all", action="store_true", help="even if no client named it, and it holds several histories")

    commands.add_for_session(
        "export",
        "sessions:export_session",
        summary="print a session's latest handoff as Markdown",
        details="Use it to carry on without Onward.",
    )


def _add_other_commands(commands: _CommandList) -> None:
    commands.add(
        "key",
        "store_admin:print_key",
        summary="print a new key for ONWARD_STORE_KEY",
        details="Keep it: a store cannot be read without.",
        has_json=False,
    )

    encrypt = commands.add(
        "encrypt",
        "store_admin:encrypt_store",
        summary="encrypt a store, or change its key",
        details=(
            "The new key is that of ONWARD_STORE_KEY. Stop the proxies first. "
            "It is safe to interrupt, and to run again."
        ),
        settings=["store"],
    )
    encrypt.add_argument("--old-key", metavar="FILE|KEY", help="the key that the store has now, if it has one")

    commands.add(
        "mcp",
        "agent_setup:serve_mcp",
        summary="serve the recall tool over stdio",
        details="For an agent that has no shell. Add it to the agent's MCP servers. It needs the `mcp` extra.",
        has_json=False,
    )
