"""Which agent sent a request, and which of its conversations the request belongs to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from enum import StrEnum
from functools import cache
from itertools import chain

from onward.agents.profile import ClientCompaction, MatchRules, Profile, match_start

# An agent introduces itself at once. Further down, a system prompt holds the project's files, which may name any.
PROMPT_CHARACTERS = 400
_NO_SIGNS = MatchRules()


@dataclass(frozen=True, slots=True)
class RequestFingerprint:
    headers: str = ""  # a line `name: value` for each, names in lower case
    system_prompt: str = ""  # the system prompt
    tools: tuple[str, ...] = ()
    first_user_text: str = ""  # the first user message
    last_user_text: str = ""  # the last message, if it is the user's


class Purpose(StrEnum):
    MAIN = "main"
    SUB_AGENT = "sub-agent"
    SIDE = "side"


def _has_line(patterns: tuple[str, ...], text: str) -> bool:
    return bool(patterns and text and _line_opening(patterns).search(f"\n{text}"))


@cache
def _line_opening(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(f"\n(?:{'|'.join(patterns)})", re.MULTILINE)  # a literal start is found far faster than `^`


# From the most telling to the least. What a person typed never names the agent of a request that offers tools.
_TESTS: tuple[Callable[[MatchRules, RequestFingerprint], bool], ...] = (
    lambda signs, clues: _has_line(signs.headers, clues.headers),
    lambda signs, clues: _has_line(signs.prompts, clues.system_prompt[:PROMPT_CHARACTERS]),
    lambda signs, clues: bool(clues.tools) and any(map(set(clues.tools).issuperset, map(str.split, signs.tools))),
    lambda signs, clues: not clues.tools and bool(match_start(signs.openings, clues.first_user_text)),
    lambda signs, clues: _has_line(signs.endings, clues.last_user_text),
)


def shows(signs: MatchRules, clues: RequestFingerprint) -> bool:
    return signs != _NO_SIGNS and any(test(signs, clues) for test in _TESTS)


class Recogniser:
    def __init__(self, profiles: Iterable[Profile]) -> None:
        self._profiles = list(profiles)
        kinds = zip(*(astuple(profile.signs) for profile in self._profiles), strict=True)
        self._anyones = MatchRules(*(tuple(chain(*kind)) for kind in kinds))  # spares asking each profile in turn

    def sender(self, clues: RequestFingerprint) -> Profile | None:
        test = next((test for test in _TESTS if test(self._anyones, clues)), None)
        matching = [profile for profile in self._profiles if test(profile.signs, clues)] if test else []
        # Many agents have tools named `read` and `bash`, so one with further tools of its own is preferred.
        return max(matching, key=lambda profile: len(profile.tools.keys() & clues.tools), default=None)


def is_client_compaction(profile: Profile, clues: RequestFingerprint) -> bool:
    """Whether the agent is asking the model for a summary of its history."""
    return profile.compaction is not None and shows(profile.compaction.call, clues)


def detect_purpose(profile: Profile, clues: RequestFingerprint) -> Purpose:
    lacks_tools = profile.always_has_tools and not clues.tools
    if lacks_tools or shows(profile.side_call, clues) or is_client_compaction(profile, clues):
        return Purpose.SIDE
    return Purpose.SUB_AGENT if shows(profile.sub_agent, clues) else Purpose.MAIN


def client_compaction_limit(profile: Profile, clues: RequestFingerprint, model: str, window: int | None) -> int | None:
    """The size of a prompt at which the agent compacts by itself, given its model's real window."""
    own, signs = profile.compaction, profile.signs
    if own is None:
        return None
    if own.window and not _has_line(signs.headers, clues.headers):  # another program, with the same prompt or tools
        return None
    return compaction_threshold(own, model, window, clues.headers)


def compaction_threshold(own: ClientCompaction, model: str, window: int | None, headers: str = "") -> int | None:
    exceptions = (size for pattern, size in own.windows if re.search(pattern, f"{model}\n{headers}"))
    assumed = next(exceptions, own.window or window)
    if not assumed:
        return None
    # With a reserve near the whole window, an agent would compact on every call: it cannot know so small a window.
    return int(own.share * assumed) - own.reserve if assumed >= 4 * own.reserve else None
