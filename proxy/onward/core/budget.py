"""How large one call's prompt may be."""

from __future__ import annotations

from dataclasses import dataclass

from onward.compaction.situation import UNLIMITED
from onward.core.call import Call
from onward.core.state import Limits
from onward.core.window import GUESSED, UNKNOWN, Window, least

LEAST_ROOM = 4000  # tokens; a client's limit that leaves less is not worth keeping under


@dataclass(frozen=True, slots=True)
class Budget:
    """Limits on the whole prompt, by the provider's count. `room_for` turns them into limits on the view, by ours."""

    window: Window = UNKNOWN
    tokens: int | None = None  # what fits beside the reply; None if the window is not known
    soft: int | None = None  # the same, or less where `max_context` asks for less
    size: int | None = None  # bytes of the body, where an error has stated a limit
    is_clients: bool = False  # `tokens` is where the agent compacts by itself, which is short of the window

    def fullness(self, tokens: int) -> float:
        return tokens / (self.soft or UNLIMITED)


def budget_for(call: Call, declared: Window, learned: Limits, max_context: int | None) -> Budget:
    window = declared.lowered(learned.total, learned.input, "learned")
    if not (window.is_stated or learned.total or learned.input):
        window = window.lowered(learned.guessed_total, learned.guessed, GUESSED)
    tokens = window.budget(call.cap, call.fixed_tokens)
    own = call.client_limit(window.prompt_limit)  # past it, the agent would compact by itself
    if own and learned.agent == call.profile.name and not call.has_stated_limit:
        own = least(own, learned.agents_limit)
    if own and call.fixed_tokens + LEAST_ROOM < own < (tokens or UNLIMITED):
        return Budget(window, own, least(own, max_context), learned.size, is_clients=True)
    return Budget(window, tokens, least(tokens, max_context), learned.size)
