"""What Onward knows about one agent. A profile is data: the code that reads it is in `conversation`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property

from onward.agents.tools import Shapes


@dataclass(frozen=True, eq=False)
class Marks:
    """How an agent marks the text that it, and not a person, puts into a user message."""

    # The names of tags.
    standing_tags: tuple[str, ...] = ()  # in force until a newer block with the same tag comes
    event_tags: tuple[str, ...] = ()  # report one event
    reminder_tags: tuple[str, ...] = ()  # either of those, depending on what the text is about
    inline_tags: tuple[str, ...] = ()  # the harness's own even at the end of a person's line
    summary_tags: tuple[str, ...] = ()  # hold the client's own compaction
    argument_tags: tuple[str, ...] = ()  # hold what a person typed after a slash command
    query_tags: tuple[str, ...] = ()  # wrap the whole of what a person typed
    # Standing tags of which many are in force at once, and how many characters tell one from another.
    distinct_tags: tuple[tuple[str, int], ...] = ()

    # Patterns for how a whole text opens.
    instructions: tuple[str, ...] = ()  # project instructions and the like
    summaries: tuple[str, ...] = ()  # the client's own compaction
    outputs: tuple[str, ...] = ()  # the output of a tool
    labels: tuple[str, ...] = ()  # the same, in words that a person might also type
    noise: tuple[str, ...] = ()  # says nothing
    nudges: tuple[str, ...] = ()  # "go on": kept, since a person may have typed it, but never the request
    replies: tuple[str, ...] = ()  # a person's words, delivered as if they were a tool's output

    # Other patterns.
    instructions_ends: tuple[str, ...] = ()  # after which the person's words may follow
    output_ends: tuple[str, ...] = ()
    label_ends: tuple[str, ...] = ()
    headings: tuple[str, ...] = ()  # the end of an output that only announces the parts after it
    relayed: tuple[str, ...] = ()  # inside a reminder, introduces a person's words

    @cached_property
    def tags(self) -> frozenset[str]:
        kinds = (self.standing_tags, self.event_tags, self.reminder_tags, self.summary_tags, self.argument_tags)
        return frozenset(tag for kind in kinds for tag in kind)

    @cached_property
    def block(self) -> re.Pattern[str]:
        """Finds the opening tag of a block."""
        return re.compile(f"<({_any_of(sorted(self.tags))})( [^<>\\n]{{0,200}})?>")


def opens_with(patterns: tuple[str, ...], text: str) -> re.Match[str] | None:
    """Anchored, so that a file or a web page that merely quotes a mark does not bear it."""
    return re.match(rf"\s{{0,20}}(?:{_any_of(patterns)})", text)


def ends_with(patterns: tuple[str, ...], text: str) -> bool:
    return bool(re.search(rf"(?:{_any_of(patterns)})\s*$", text[-80:]))


def find(patterns: tuple[str, ...], text: str) -> re.Match[str] | None:
    return re.search(_any_of(patterns), text)


def _any_of(patterns: Iterable[str]) -> str:
    return "|".join(patterns) or "(?!)"


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    # Headers that name its session. Of several in one request, the lowest rank wins; the ranks are a stored format.
    session_headers: Mapping[bytes, int] = field(default_factory=dict)
    marks: Marks = field(default_factory=Marks)
    tools: Shapes = field(default_factory=dict)


def merged(name: str, profiles: Iterable[Profile]) -> Profile:
    """One profile that knows all that these do."""
    profiles = list(profiles)
    marks = {
        each.name: tuple(dict.fromkeys(mark for profile in profiles for mark in getattr(profile.marks, each.name)))
        for each in fields(Marks)
    }
    return Profile(
        name,
        {header: rank for profile in profiles for header, rank in profile.session_headers.items()},
        Marks(**marks),
        {tool: shape for profile in profiles for tool, shape in profile.tools.items()},
    )
