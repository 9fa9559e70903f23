"""What Onward knows about one agent. A profile is data: the code that reads it is in `transcript`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property

from onward.agents.tools import ToolSpecs


@dataclass(frozen=True, eq=False)
class HarnessMarkers:
    """How an agent marks the text that it, and not a person or a tool, puts into a message."""

    # The names of tags.
    standing_tags: tuple[str, ...] = ()  # in force until a newer block with the same tag comes
    event_tags: tuple[str, ...] = ()  # report one event, or hold what a file or a command gave
    reminder_tags: tuple[str, ...] = ()  # either of those, depending on what the text is about
    inline_tags: tuple[str, ...] = ()  # the harness's own even at the end of a person's line
    summary_tags: tuple[str, ...] = ()  # hold the client's own compaction
    command_tags: tuple[str, ...] = ()  # hold a slash command's name
    argument_tags: tuple[str, ...] = ()  # hold what a person typed after it
    template_tags: tuple[str, ...] = ()  # hold the text that it expands to
    query_tags: tuple[str, ...] = ()  # wrap the whole of what a person typed
    # Standing tags of which many are in force at once, and how many characters tell one from another.
    distinct_tags: tuple[tuple[str, int], ...] = ()

    # Patterns for how a whole text opens.
    instructions: tuple[str, ...] = ()  # project instructions and the like
    summaries: tuple[str, ...] = ()  # the client's own compaction
    outputs: tuple[str, ...] = ()  # the output of a tool
    headings: tuple[str, ...] = ()  # announce a tool's result, here or in the next part; the group names the tool
    noise: tuple[str, ...] = ()  # says nothing
    nudges: tuple[str, ...] = ()  # "go on": kept, since a person may have typed it, but never the request
    user_replies: tuple[str, ...] = ()  # a person's words, in a part of their own among tool results
    local_commands: tuple[str, ...] = ()  # stand next to a slash command that asks nothing of the model
    expanded_commands: tuple[str, ...] = ()  # a slash command whose template is the next text
    skill_launches: tuple[str, ...] = ()  # a result after which the skill's text comes as the user's
    denials: tuple[str, ...] = ()  # the result of a call that the user refused
    approvals: tuple[str, ...] = ()  # that of a call which the user allowed with a remark

    # Other patterns.
    instructions_ends: tuple[str, ...] = ()  # after which the person's words may follow
    output_ends: tuple[str, ...] = ()
    attached_files: tuple[str, ...] = ()  # inside a system message, introduces a file that the harness has read
    label_ends: tuple[str, ...] = ()  # end an output, but also the task
    denial_reasons: tuple[str, ...] = ()  # inside a refusal, introduces the person's reason
    relayed_user_text: tuple[str, ...] = ()  # inside a reminder, introduces a person's words

    # Patterns for what the harness reports about a call. Each is anchored to one end of the result.
    exit_statuses: tuple[str, ...] = ()  # the group holds a command's exit status
    errors: tuple[str, ...] = ()  # the call failed, for APIs that have no error flag
    background_jobs: tuple[str, ...] = ()  # the work goes on; the group holds the id by which to ask about it

    @cached_property
    def tags(self) -> frozenset[str]:
        commands = (*self.command_tags, *self.argument_tags, *self.template_tags)
        return frozenset((*self.standing_tags, *self.event_tags, *self.reminder_tags, *self.summary_tags, *commands))

    @cached_property
    def opening_tag_pattern(self) -> re.Pattern[str]:
        """Finds the opening tag of a block."""
        return re.compile(f"<({_any_of(sorted(self.tags))})( [^<>\\n]{{0,200}})?>")


def match_start(patterns: tuple[str, ...], text: str) -> re.Match[str] | None:
    """Anchored, so that a file or a web page that merely quotes a mark does not bear it."""
    return re.match(rf"\s{{0,20}}(?:{_any_of(patterns)})", text) if patterns else None


def matches_end(patterns: tuple[str, ...], text: str) -> bool:
    return bool(re.search(rf"(?:{_any_of(patterns)})\s*$", text[-80:]))


def search_any(patterns: tuple[str, ...], text: str) -> re.Match[str] | None:
    return re.search(_any_of(patterns), text)


def _any_of(patterns: Iterable[str]) -> str:
    return "|".join(patterns) or "(?!)"


@dataclass(frozen=True)
class MatchRules:
    """What shows that a request is of some kind. Any one is enough."""

    headers: tuple[str, ...] = ()  # patterns for how a line `name: value` opens
    prompts: tuple[str, ...] = ()  # patterns for how a line near the start of the system prompt opens
    tools: tuple[str, ...] = ()  # each a set of names, with spaces between, that are all on offer
    openings: tuple[str, ...] = ()  # patterns for how the first user message opens
    endings: tuple[str, ...] = ()  # patterns for how a line of the last user message opens


@dataclass(frozen=True)
class ClientCompaction:
    """When an agent compacts its history itself: at `share` of the window that it assumes, less `reserve`."""

    call: MatchRules = MatchRules()  # of its request for a summary
    share: float = 1.0
    reserve: int = 0  # tokens
    window: int | None = None  # None: the model's real one
    windows: tuple[tuple[str, int], ...] = ()  # exceptions, by a pattern to find in the model's id or the headers
    models: str = ""  # a pattern for the ids of those that it is used with, where it assumes a window
    # The size of its request for a summary, for an agent that has been measured to add that request to its cached
    # history, and to keep only the summary and the newest step. With None, the cost of its compaction is unknown.
    instruction_tokens: int | None = None


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    # Headers that name its session. Of several in one request, the lowest rank wins; the ranks are a stored format.
    session_headers: Mapping[bytes, int] = field(default_factory=dict)
    markers: HarnessMarkers = field(default_factory=HarnessMarkers)
    tools: ToolSpecs = field(default_factory=dict)
    signs: MatchRules = MatchRules()
    sub_agent: MatchRules = MatchRules()
    thread_header: str = ""  # tells a session's sub-agents apart
    side_call: MatchRules = MatchRules()  # for a title, a suggestion and the like
    always_has_tools: bool = False  # so that a call without any is a side call
    masks_results: bool = False  # with notes, once they are old; that must not part a history from its checkpoints
    compaction: ClientCompaction | None = None


def merged(name: str, profiles: Iterable[Profile]) -> Profile:
    """One profile that knows all that these do."""
    profiles = list(profiles)
    marks = {
        each.name: tuple(dict.fromkeys(mark for profile in profiles for mark in getattr(profile.markers, each.name)))
        for each in fields(HarnessMarkers)
    }
    return Profile(
        name,
        {header: rank for profile in profiles for header, rank in profile.session_headers.items()},
        HarnessMarkers(**marks),
        {tool: shape for profile in profiles for tool, shape in profile.tools.items()},
    )
