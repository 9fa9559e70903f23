"""Detecting which agent sent a request, for what purpose, and where that agent would compact by itself."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cache

from onward.agents.profile import ClientCompaction, MatchRules, Patterns, Profile, match_start

# An agent introduces itself at once. Further down, a system prompt holds the project's files, which may name any agent.
INTRODUCTION_CHARACTERS = 400
# An agent whose reserve were near the whole window would compact on every call, so it cannot know a window that small.
MIN_WINDOW_TO_RESERVE_RATIO = 4
_NO_RULES = MatchRules()


@dataclass(frozen=True, slots=True)
class RequestFingerprint:
    """The parts of a request that `MatchRules` are tested against.

    Attributes:
        headers: One line `name: value` for each header, with the name in lower case.
        system_prompt: The start of the system prompt.
        tools: The names of the tools on offer.
        first_user_text: The text of the first user message.
        last_user_text: The text of the last message, if that is the user's.
    """

    headers: str = ""
    system_prompt: str = ""
    tools: tuple[str, ...] = ()
    first_user_text: str = ""
    last_user_text: str = ""


class Purpose(StrEnum):
    """What a request is for within its session. The values are stored as the `role` of events."""

    MAIN = "main"
    SUB_AGENT = "sub-agent"
    SIDE = "side"  # A title, a suggestion, the agent's own summary and the like.


def _matches_headers(rules: MatchRules, fingerprint: RequestFingerprint) -> bool:
    return _has_line_starting(rules.headers, fingerprint.headers)


def _matches_system_prompt(rules: MatchRules, fingerprint: RequestFingerprint) -> bool:
    return _has_line_starting(rules.system_prompts, fingerprint.system_prompt[:INTRODUCTION_CHARACTERS])


def _matches_tools(rules: MatchRules, fingerprint: RequestFingerprint) -> bool:
    offered = set(fingerprint.tools)
    return bool(offered) and any(offered.issuperset(tool_set.split()) for tool_set in rules.tool_sets)


def _matches_first_user_text(rules: MatchRules, fingerprint: RequestFingerprint) -> bool:
    """Test only a request without tools. Otherwise what a person typed could name the agent."""
    return not fingerprint.tools and bool(match_start(rules.first_user_texts, fingerprint.first_user_text))


def _matches_last_user_text(rules: MatchRules, fingerprint: RequestFingerprint) -> bool:
    return _has_line_starting(rules.last_user_texts, fingerprint.last_user_text)


# These are in order from the most telling to the least.
_MATCHERS = (
    _matches_headers,
    _matches_system_prompt,
    _matches_tools,
    _matches_first_user_text,
    _matches_last_user_text,
)


class AgentDetector:
    """Chooses among profiles by the most telling kind of rule that any of them matches."""

    def __init__(self, profiles: Iterable[Profile]) -> None:
        self._profiles = list(profiles)
        # One test of all profiles' rules together spares testing each profile in turn.
        self._all_rules = _combine_rules([profile.match_rules for profile in self._profiles])

    def detect(self, fingerprint: RequestFingerprint) -> Profile | None:
        """Return the profile of the agent that sent a request, or None if no profile matches."""
        for matcher in _MATCHERS:
            if matcher(self._all_rules, fingerprint):
                candidates = [profile for profile in self._profiles if matcher(profile.match_rules, fingerprint)]
                # Many agents have tools named `read` and `bash`, so the profile that knows more of the tools wins.
                return max(candidates, key=lambda profile: len(profile.tools.keys() & fingerprint.tools), default=None)
        return None


def detect_purpose(profile: Profile, fingerprint: RequestFingerprint) -> Purpose:
    """Return whether a request belongs to the main thread, to a sub-agent, or to a side call."""
    if profile.always_has_tools and not fingerprint.tools:
        return Purpose.SIDE
    if _matches(profile.side_call, fingerprint) or is_client_compaction(profile, fingerprint):
        return Purpose.SIDE
    if _matches(profile.sub_agent, fingerprint):
        return Purpose.SUB_AGENT
    return Purpose.MAIN


def is_client_compaction(profile: Profile, fingerprint: RequestFingerprint) -> bool:
    """Return whether the agent is asking the model for a summary of its history."""
    return profile.compaction is not None and _matches(profile.compaction.summary_request, fingerprint)


def client_compaction_limit(
    profile: Profile, fingerprint: RequestFingerprint, model: str, window: int | None
) -> int | None:
    """Return the prompt size at which the sender of a request compacts by itself, given the model's real window."""
    if profile.compaction is None:
        return None
    # Another program may use the same prompt or tools, so an assumed window needs the agent's own headers.
    if profile.compaction.window and not _matches_headers(profile.match_rules, fingerprint):
        return None
    return compaction_threshold(profile.compaction, model, window, fingerprint.headers)


def compaction_threshold(compaction: ClientCompaction, model: str, window: int | None, headers: str = "") -> int | None:
    """Return the prompt size at which an agent compacts with this model, or None if that cannot be told."""
    assumed_window = compaction.window or window
    for pattern, exceptional_window in compaction.windows:
        if re.search(pattern, f"{model}\n{headers}"):
            assumed_window = exceptional_window
            break
    if not assumed_window or assumed_window < MIN_WINDOW_TO_RESERVE_RATIO * compaction.reserve:
        return None
    return int(compaction.share * assumed_window) - compaction.reserve


def _matches(rules: MatchRules, fingerprint: RequestFingerprint) -> bool:
    return rules != _NO_RULES and any(matcher(rules, fingerprint) for matcher in _MATCHERS)


def _combine_rules(rule_sets: list[MatchRules]) -> MatchRules:
    """Return rules that match whatever any of these do."""
    combined = {}
    for rule_field in fields(MatchRules):
        combined[rule_field.name] = tuple(rule for rules in rule_sets for rule in getattr(rules, rule_field.name))
    return MatchRules(**combined)


def _has_line_starting(patterns: Patterns, text: str) -> bool:
    return bool(patterns and text and _compile_line_start(patterns).search(f"\n{text}"))


@cache
def _compile_line_start(patterns: Patterns) -> re.Pattern[str]:
    """Compile patterns to follow a newline, which is found far faster than `^` is."""
    return re.compile(f"\n(?:{'|'.join(patterns)})", re.MULTILINE)
