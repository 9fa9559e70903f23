"""How the model asks for what has left its view, without any tool being injected.

It runs `echo onward-recall ...` in a shell that the client offers, or calls a tool whose name ends in
`onward_recall`. The client records the step, and on its next call Onward shows the answer in place of the result.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from onward.agents.tools import Does
from onward.conversation.exchanges import Exchange, exchanges
from onward.conversation.message import Kind, Message
from onward.conversation.tool_calls import strings
from onward.conversation.transcript import Transcript

COMMAND, TOOL = "onward-recall", "onward_recall"
RECENT_MESSAGES = 200  # looked through for proof that the agent runs commands
_ECHO = re.compile(rf"(?:-[neE]+ |%s\S* )?{COMMAND}:?(?: (.*?))?(?:\\n)?", re.S)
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


def may_ask(message: Message) -> bool:
    """Whether an assistant message might ask for a recall. It runs on every call, so it parses nothing."""
    return any(COMMAND in part.text or (part.kind is Kind.CALL and part.name.endswith(TOOL)) for part in message.parts)


def queries(exchange: Exchange) -> list[str]:
    """What the model's own call asks. Text in a result never asks anything."""
    asked = _asked(exchange)
    return [
        each for query in asked for each in (re.findall(r"@\d+", query) if _REFERENCES.fullmatch(query) else [query])
    ]


def _asked(exchange: Exchange) -> list[str]:
    if exchange.call.name.endswith(TOOL):
        arguments = exchange.call.arguments
        return strings(arguments.get("query", next(iter(arguments.values()), None))) or [""]
    if COMMAND not in exchange.command:
        return []
    texts = [
        *exchange.effects.echoed,
        *(re.sub("['\"]", "", run) for run in exchange.effects.runs),
    ]  # a model may drop the `echo`
    return [found[1] or "" for text in texts if (found := _ECHO.fullmatch(text))]
