"""Which agent sent a request, and which of its conversations the request belongs to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

from onward.agents.profile import Profile, Signs, opens_with

# An agent introduces itself at once. Further down, a system prompt holds the project's files, which may name any.
PROMPT_CHARACTERS = 400


@dataclass(frozen=True, slots=True)
class Clues:
    headers: str = ""  # a line `name: value` for each, names in lower case
    prompt: str = ""  # the system prompt
    tools: tuple[str, ...] = ()
    opening: str = ""  # the first user message
    ending: str = ""  # the last message, if it is the user's


class Purpose(StrEnum):
    MAIN = "main"
    SUB_AGENT = "sub-agent"
    SIDE = "side"


def _has_line(patterns: tuple[str, ...], text: str) -> bool:
    return any(re.search(f"(?m)^(?:{pattern})", text) for pattern in patterns)


# From the most telling to the least. What a person typed never names the agent of a request that offers tools.
_TESTS: tuple[Callable[[Signs, Clues], bool], ...] = (
    lambda signs, clues: _has_line(signs.headers, clues.headers),
    lambda signs, clues: _has_line(signs.prompts, clues.prompt[:PROMPT_CHARACTERS]),
    lambda signs, clues: any(all(name in clues.tools for name in names.split()) for names in signs.tools),
    lambda signs, clues: not clues.tools and bool(opens_with(signs.openings, clues.opening)),
    lambda signs, clues: _has_line(signs.endings, clues.ending),
)


def shows(signs: Signs, clues: Clues) -> bool:
    return any(test(signs, clues) for test in _TESTS)


def recognise(profiles: Iterable[Profile], clues: Clues) -> Profile | None:
    # Many agents have tools named `read` and `bash`, so one with further tools of its own is tried first.
    ranked = sorted(profiles, key=lambda profile: len(profile.tools.keys() & clues.tools), reverse=True)
    return next((profile for test in _TESTS for profile in ranked if test(profile.signs, clues)), None)


def is_own_compaction(profile: Profile, clues: Clues) -> bool:
    """Whether the agent is asking the model for a summary of its history."""
    return profile.compaction is not None and shows(profile.compaction.call, clues)


def purpose_of(profile: Profile, clues: Clues) -> Purpose:
    lacks_tools = profile.always_has_tools and not clues.tools
    if lacks_tools or shows(profile.side_call, clues) or is_own_compaction(profile, clues):
        return Purpose.SIDE
    return Purpose.SUB_AGENT if shows(profile.sub_agent, clues) else Purpose.MAIN


def own_limit(profile: Profile, clues: Clues, model: str, window: int | None) -> int | None:
    """The size of a prompt at which the agent compacts by itself, given its model's real window."""
    own, signs = profile.compaction, profile.signs
    if own is None:
        return None
    if own.window and not _has_line(signs.headers, clues.headers):  # another program, with the same prompt or tools
        return None
    exceptions = (size for pattern, size in own.windows if re.search(pattern, f"{model}\n{clues.headers}"))
    assumed = next(exceptions, own.window or window)
    if not assumed:
        return None
    # With a reserve near the whole window, an agent would compact on every call: it cannot know so small a window.
    return int(own.share * assumed) - own.reserve if assumed >= 4 * own.reserve else None
