"""The command line's grammar. A command is the module of its name, imported only when it runs."""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import sys
from types import ModuleType
from typing import Any

from onward.cli.output import Failure, remark
from onward.errors import SettingError, StoreError
from onward.store.errors import IncompatibleStoreError
from onward.upstream.address import PROVIDER_URLS

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141
SETTINGS_NOTE = (
    "Flags beat ONWARD_* variables (--max-context is ONWARD_MAX_CONTEXT), which beat the --config file. "
    "docs/configuration.md lists every setting."
)
# Values stay text here: the settings module checks them, wherever they come from.
FLAGS = {
    "upstream": ("URL", f"the base URL that your agent used until now, or one of: {', '.join(PROVIDER_URLS)}"),
    "anthropic-upstream": ("URL", "where calls in Anthropic's format go"),
    "host": ("HOST", "the address to listen on (default: 127.0.0.1)"),
    "port": ("PORT", "the port to listen on; 0 takes a free one (default: 8787)"),
    "workers": ("N", "processes that serve (default: 1)"),
    "store": ("PATH|URL", "a SQLite file, a postgresql:// URL or :memory: (default: onward.db in your data directory)"),
    "context-window": ("TOKENS", "the model's window (default: a live upstream's word, else a table of models)"),
    "max-context": ("TOKENS", "keep views under this size, to save money in a large window"),
    "policy": ("fit|save", "fit acts only to stay inside the window; save also acts when that pays (default: fit)"),
    "summary": ("on|off", "whether a model writes a summary for each handoff (default: on)"),
    "aws-sign": ("on|off", "sign calls for AWS with Onward's own credentials, which lends those to its callers"),
    "record": ("on|off", "store every message, so that the inspector can show any past call (default: off)"),
    "tokenizer": ("tiktoken|estimate", "how to count tokens; estimate needs no download (default: tiktoken)"),
    "log-format": ("text|json", "the form of log lines (default: text)"),
    "config": ("FILE", "a TOML file of settings"),
}
AGENTS = ("claude", "codex", "opencode", "aider", "qwen", "pi", "gemini")
UPSTREAMS = ("upstream", "anthropic-upstream")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"onward {version('onward')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onward",
        description="Keeps an unchanged agent inside its model's context window.",
        epilog="Start with `onward replay --last`, then `onward run claude`. `onward COMMAND --help` tells more.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="module", metavar="COMMAND", title="commands")

    def command(name: str, brief: str, more: str, *flags: str, json: bool = True) -> argparse.ArgumentParser:
        description = f"{brief[0].upper()}{brief[1:]}. {more}"
        epilog = SETTINGS_NOTE if len(flags) > 1 else None
        added = commands.add_parser(name, help=brief, description=description, epilog=epilog, allow_abbrev=False)
        for flag in (*flags, "config") if flags else ():
            added.add_argument(f"--{flag}", metavar=FLAGS[flag][0], help=FLAGS[flag][1])
        if json:
            added.add_argument("--json", action="store_true", help="print JSON, for programs")
        return added

    def session_command(name: str, brief: str, more: str) -> argparse.ArgumentParser:
        added = command(name, brief, more, "store")
        added.add_argument("id", metavar="ID", help="a session's id or its name, as `onward sessions` lists them")
        return added

    more = "Then set your agent's base URL to http://127.0.0.1:8787/v1, or leave out /v1 for an Anthropic client."
    serve = command("serve", "run the proxy", more, *(flag for flag in FLAGS if flag != "config"), json=False)
    more = "change nothing and make no summary call, but record what would have been done"
    serve.add_argument("--shadow", action="store_true", default=None, help=more)

    more = (
        f"An AGENT ({', '.join(AGENTS)}) needs no flag: Onward finds its upstream, and edits none of its files. "
        "For any other COMMAND, each provider whose upstream is known, from a flag or from OPENAI_BASE_URL, "
        "OPENAI_API_BASE or ANTHROPIC_BASE_URL, gets those variables pointed at Onward. The exit code is its own."
    )
    flags: tuple[str, ...] = (*UPSTREAMS, "store", "context-window", "max-context", "policy", "summary", "tokenizer")
    flags += ("record",)
    run = command("run", "run an agent, or any command, behind a proxy of its own", more, *flags, json=False)
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the agent and its arguments")
    run.usage = "onward run [options] AGENT [ARGUMENT ...]\n       onward run [options] -- COMMAND [ARGUMENT ...]"

    setup = command("setup", "print the lines that put an agent behind `onward serve`", "Changes nothing.", "port")
    setup.add_argument("agent", choices=AGENTS, metavar="AGENT", help=f"one of: {', '.join(AGENTS)}")
    setup.add_argument("--shell", choices=("sh", "powershell"), help="whose lines to print (default: this system's)")

    more = "For an agent's status line. Without ID: the session that JSON on standard input names, or the latest."
    status = command("status", "print one line about the current session", more, "store")
    status.add_argument("id", nargs="?", metavar="ID", help="a session's id or its name")

    more = "The real proxy, with a scripted agent and provider. It needs no key or network, and keeps nothing."
    command("demo", "watch a long run fail directly and finish through Onward", more)

    more = "Says which window each model gets, and from where. Calls no model. Exits with 1 if a check fails."
    flags = (*UPSTREAMS, "store", "context-window", "tokenizer")
    doctor = command("doctor", "check the settings, store, tokenizer and upstream", more, *flags)
    doctor.add_argument("--model", action="append", metavar="NAME", help="a model to report on; may be repeated")

    more = (
        "For a log of Claude Code, Codex, opencode or pi, prints what was paid and what each policy would have cost. "
        "For a saved request, prints the decisions and the handoffs. Calls no model unless given --upstream."
    )
    flags = ("context-window", "max-context", "policy", "summary", "tokenizer", "store")
    replay = command("replay", "show what Onward would have done in a past session", more, *flags)
    more = "a session's id or log, a request body, a message array or JSON Lines; may be gzipped"
    replay.add_argument("file", nargs="?", metavar="FILE", help=more)
    replay.add_argument("--last", action="store_true", help="find the newest log of any of those agents")
    replay.add_argument("--days", type=int, metavar="N", help="total their logs of the last N days, today included")
    replay.add_argument("--model", metavar="NAME", help="the model to assume (default: the file's)")
    more = "have summaries written here, with the key in ONWARD_SUMMARY_API_KEY; the agent's calls are never sent"
    replay.add_argument("--upstream", dest="summaries_from", metavar="URL", help=more)

    sessions = command("sessions", "list the stored sessions", "The most recently active comes first.", "store")
    sessions.add_argument("--search", metavar="WORDS", help="only those in which the user said all these words")
    sessions.add_argument("--limit", type=int, default=50, metavar="N", help="list at most N (default: 50)")
    more = "Prices the usage that providers reported, by day and by model, beside the likely bill without Onward."
    savings = command("savings", "total what was paid and saved", more, "store")
    savings.add_argument("--days", type=int, metavar="N", help="only the last N days, today included")
    limits = command("limits", "show the limits that errors have taught", "They apply until they expire.", "store")
    limits.add_argument("--clear", action="store_true", help="forget them")
    session_command("show", "show what was done in a session", "Prints its totals and its decisions.")
    compact = session_command("compact", "compact a session at its next call", "A running proxy notices by itself.")
    compact.add_argument("--focus", default="", metavar="TEXT", help="what the summary should dwell on")
    forget = session_command("forget", "delete all that is stored of a session", "The agent's history is not touched.")
    forget.add_argument("--all", action="store_true", help="even if no client named it, and it holds several histories")
    session_command("export", "print a session's latest handoff as Markdown", "Use it to carry on without Onward.")
    command("key", "print a new key for ONWARD_STORE_KEY", "Keep it: a store cannot be read without.", json=False)
    more = "The new key is that of ONWARD_STORE_KEY. Stop the proxies first. It is safe to interrupt, and to run again."
    encrypt = command("encrypt", "encrypt a store, or change its key", more, "store")
    encrypt.add_argument("--old-key", metavar="FILE|KEY", help="the key that the store has now, if it has one")
    more = "For an agent that has no shell. Add it to the agent's MCP servers."
    command("mcp", "serve the recall tool over stdio", more, json=False)
    return parser


def _imported(command: str) -> ModuleType:
    """Nothing that importing makes is garbage, so looking for any only delays the start, and later calls."""
    gc.disable()
    try:
        return importlib.import_module(f"onward.cli.{command}")
    finally:
        gc.freeze()
        gc.enable()


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    options = parser.parse_args()
    if options.module is None:
        parser.print_help(sys.stderr)
        return BAD_INPUT
    try:
        code = int(_imported(options.module).main(options))
        sys.stdout.flush()
        return code
    except (SettingError, IncompatibleStoreError) as error:
        remark(str(error))
        return BAD_INPUT
    except StoreError as error:
        remark(f"The store cannot be used: {error}")
        return 1
    except Failure as failure:
        remark(str(failure))
        return failure.code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return BROKEN_PIPE
