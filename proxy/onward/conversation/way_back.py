"""How the model asks for what has left its view, without any tool being injected.

It runs `echo onward-recall ...` in a shell that the client offers, or calls a tool whose name ends in
`onward_recall`. The client records the step, and on its next call Onward shows the answer in place of the result.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from onward.agents.tools import Does
from onward.conversation.exchanges import Exchange, exchanges, per_exchange
from onward.conversation.message import Message
from onward.conversation.references import reference
from onward.conversation.tool_calls import Arguments, strings
from onward.conversation.transcript import Transcript

COMMAND, TOOL = "onward-recall", "onward_recall"
RECENT_MESSAGES = 200  # looked through for proof that the agent runs commands
_ECHO = re.compile(rf"(?:-[neE]+ |%s\S* )?{COMMAND}:?(?: (.*?))?(?:\\n)?", re.S)
_IN_CODE = re.compile(
    rf"""{TOOL}["'\]]{{0,2}}\(\s*\{{?\s*(?:["']?query["']?\s*[:=]\s*)?(["'`])((?:(?!\1)[^\\]|\\.){{0,2000}}+)\1"""
)
_TOOL_KEYS = ("tool_name", "toolName", "tool", "name")  # by which a wrapper names the tool that it calls
_REFERENCES = re.compile(r"@\d+(?:[\s,]+@\d+){1,7}")


@dataclass(frozen=True, slots=True)
class WayBack:
    tool: str = ""  # the recall tool's name; empty for the shell

    def asking(self, query: str) -> str:
        """What the model must do to ask this, in words that follow "Use"."""
        return f'`{self.tool}` with the query "{query}"' if self.tool else f'`echo {COMMAND} "{query}"`'


def way_back(transcript: Transcript) -> WayBack | None:
    """How this agent's model can ask: by a recall tool, else by a shell. None if the request shows neither."""
    if tool := next((name for name in transcript.tools if name.endswith(TOOL)), None):
        return WayBack(tool)
    shapes = transcript.profile.tools
    if any(name in shapes and shapes[name].does is Does.RUN for name in transcript.tools):
        return WayBack()
    recent = exchanges(transcript, len(transcript.history) - RECENT_MESSAGES)
    ran = (each for each in recent if each.command and not each.result.refused)
    return WayBack() if any(each.call.id is None or each.call.name in transcript.tools for each in ran) else None


def cited(transcript: Transcript, index: int, form: str = "{}") -> str:
    """A message's reference in `form`. Empty for an agent that has no way back, to which it would mean nothing."""
    return form.format(reference(index)) if transcript.once(way_back) else ""


def may_ask(message: Message) -> bool:
    """Whether an assistant message might ask for a recall. It runs on every call, so it parses nothing."""
    return any(COMMAND in part.text or TOOL in part.text or part.name.endswith(TOOL) for part in message.parts)


def queries(exchange: Exchange) -> list[str]:
    """What the model's own call asks. Text in a result never asks anything."""
    asked = _asked(exchange)
    return [
        each for query in asked for each in (re.findall(r"@\d+", query) if _REFERENCES.fullmatch(query) else [query])
    ]


def way_of(exchange: Exchange) -> WayBack:
    """The way by which a call has asked, which is known to work."""
    if exchange.call.name.endswith(TOOL):
        return WayBack(exchange.call.name)
    return WayBack() if COMMAND in exchange.command else WayBack(TOOL)


@per_exchange
def _asked(exchange: Exchange) -> list[str]:
    arguments = exchange.call.arguments
    if exchange.call.name.endswith(TOOL):
        return strings(arguments.get("query", next(iter(arguments.values()), None))) or [""]
    if any(name.endswith(TOOL) for key in _TOOL_KEYS for name in strings(arguments.get(key))):
        return list(_passed_on(arguments))
    code = next((text for key in ("input", "code") if isinstance(text := arguments.get(key), str)), "")
    called = [found[2] for found in _IN_CODE.finditer(code)] if exchange.shape.does is not Does.EDIT else []
    if COMMAND not in exchange.command:
        return called
    did = exchange.effects
    typed = [*did.echoed, *(re.sub("^echo |['\"]", "", run) for run in did.runs)]  # a model may drop the `echo`
    return called + [found[1] or "" for text in typed if (found := _ECHO.fullmatch(text))]


def _passed_on(arguments: Arguments) -> Iterator[str]:
    """The query that a wrapper hands to the tool: beside its name, in an object, or in one that is written as text."""
    for value in (arguments, *arguments.values()):
        with contextlib.suppress(ValueError, RecursionError):
            inner = json.loads(value) if isinstance(value, str) else value
            yield from strings(inner.get("query")) if isinstance(inner, dict) else ()
