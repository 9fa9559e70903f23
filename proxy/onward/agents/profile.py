"""The description of one agent, and the functions that match its patterns against text.

A pattern is the source of a regular expression. Patterns come in tuples, of which any one may match.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property

from onward.agents.tools import ToolSpec, ToolSpecs

Patterns = tuple[str, ...]

END_SEARCH_CHARACTERS = 80  # A marker at the end of a text is looked for in this many of its last characters.
_NEVER_MATCHES = "(?!)"


@dataclass(frozen=True, eq=False)
class HarnessMarkers:
    """How an agent's harness marks the text that it, and not a person or a tool, puts into a message."""

    # The names of XML-like tags, by what a block in such a tag holds.

    # Context that is in force until a newer block with the same tag comes.
    standing_tags: tuple[str, ...] = ()
    # The report of one event, or what a file or a command gave.
    event_tags: tuple[str, ...] = ()
    # Either standing context or an event, depending on what the text is about.
    reminder_tags: tuple[str, ...] = ()
    # Text that is the harness's own even when it stands at the end of a person's line.
    inline_tags: tuple[str, ...] = ()
    # The summary from the client's own compaction.
    summary_tags: tuple[str, ...] = ()
    # A slash command's name, what a person typed after it, and the text that it expands to.
    command_tags: tuple[str, ...] = ()
    argument_tags: tuple[str, ...] = ()
    template_tags: tuple[str, ...] = ()
    # The whole of what a person typed.
    query_tags: tuple[str, ...] = ()
    # Standing tags of which many blocks are in force at once, each with how many characters tell two blocks apart.
    distinct_tags: tuple[tuple[str, int], ...] = ()

    # Patterns for how a whole text begins, by what that text is.

    # Project instructions and the like.
    instructions: Patterns = ()
    # The summary from the client's own compaction.
    summaries: Patterns = ()
    # The output of a tool, sent under the user's role.
    outputs: Patterns = ()
    # A heading for a tool result in this part or the next. The pattern's group names the tool.
    headings: Patterns = ()
    # Text that says nothing.
    noise: Patterns = ()
    # A request to go on. It is kept, since a person may have typed it, but it is never taken for the current request.
    nudges: Patterns = ()
    # A person's words, in a part of their own among tool results.
    user_replies: Patterns = ()
    # Text next to a slash command that asks nothing of the model.
    local_commands: Patterns = ()
    # A slash command whose template is the next text.
    expanded_commands: Patterns = ()
    # A tool result after which a skill's text comes under the user's role.
    skill_launches: Patterns = ()
    # The result of a tool call that the user denied.
    denials: Patterns = ()
    # The result of a tool call that the user allowed with a remark.
    approvals: Patterns = ()

    # Patterns for a place within a text.

    # The end of project instructions, after which a person's words may follow.
    instructions_ends: Patterns = ()
    # The end of a tool's output.
    output_ends: Patterns = ()
    # An ending, such as a shell prompt, that follows a tool's output but also follows the task.
    label_ends: Patterns = ()
    # Within a system message, the words that introduce a file which the harness has read.
    attached_files: Patterns = ()
    # Within a denial, the words that introduce the person's reason.
    denial_reasons: Patterns = ()
    # Within a reminder, the words that introduce something which a person typed.
    relayed_user_text: Patterns = ()

    # Patterns for what the harness reports about a tool call. Each is anchored to one end of the result.

    # The pattern's group holds a command's exit status.
    exit_statuses: Patterns = ()
    # The tool call failed. This serves for APIs that have no error flag.
    errors: Patterns = ()
    # The work goes on in the background. The pattern's group holds the id by which to ask about it.
    background_jobs: Patterns = ()

    @cached_property
    def tags(self) -> frozenset[str]:
        """The names of all tags whose blocks the harness writes."""
        return frozenset(
            self.standing_tags
            + self.event_tags
            + self.reminder_tags
            + self.summary_tags
            + self.command_tags
            + self.argument_tags
            + self.template_tags
        )

    @cached_property
    def opening_tag_pattern(self) -> re.Pattern[str]:
        """A pattern for the opening tag of any such block. Its groups are the tag's name and its attributes."""
        return re.compile(f"<({_any_of(sorted(self.tags))})( [^<>\\n]{{0,200}})?>")


@dataclass(frozen=True)
class MatchRules:
    """Rules that recognise a kind of request. A request matches if any one rule does.

    Attributes:
        headers: Patterns for how a header begins, written as `name: value` with the name in lower case.
        system_prompts: Patterns for how a line near the start of the system prompt begins.
        tool_sets: Sets of tool names, each written with spaces between, that are all on offer.
        first_user_texts: Patterns for how the first user message begins.
        last_user_texts: Patterns for how a line of the last user message begins.
    """

    headers: Patterns = ()
    system_prompts: Patterns = ()
    tool_sets: tuple[str, ...] = ()
    first_user_texts: Patterns = ()
    last_user_texts: Patterns = ()


@dataclass(frozen=True)
class ClientCompaction:
    """How an agent compacts its history by itself. It does so at `share` of the window, less `reserve`.

    Attributes:
        summary_request: Recognises the agent's request for a summary.
        share: The share of the window at which the agent compacts.
        reserve: The tokens that the agent keeps free besides.
        window: The window that the agent assumes, or None if it goes by the model's real one.
        windows: Exceptions to `window`. Each pattern is searched for in the model's id, followed by the header lines.
        models: For an agent that assumes a window, a pattern for the ids of the models that it is used with.
        instruction_tokens: The size of its request for a summary. This is given only for an agent that has been
            measured to add that request to its cached history, and to keep only the summary and the newest step.
            With None, the cost of its compaction is unknown.
    """

    summary_request: MatchRules = MatchRules()
    share: float = 1.0
    reserve: int = 0
    window: int | None = None
    windows: tuple[tuple[str, int], ...] = ()
    models: str = ""
    instruction_tokens: int | None = None


@dataclass(frozen=True, eq=False)
class Profile:
    """All that Onward knows about one agent.

    Attributes:
        name: The agent's name in events and in the inspector.
        session_headers: The headers that name its session, each with a rank. Of several in one request the lowest rank
            wins, so the ranks are a stored format.
        markers: How its harness marks injected text.
        tools: What each of its tools does.
        match_rules: Recognises any request from this agent.
        sub_agent: Recognises a request from one of its sub-agents.
        thread_header: The header that tells the sub-agents of a session apart.
        side_call: Recognises a request for a title, a suggestion and the like.
        always_has_tools: Whether it offers tools on every ordinary request, so that one without any is a side call.
        masks_results: Whether it replaces old tool results with notes. Its checkpoints must still match after that.
        compaction: How it compacts by itself, if it is known to.
    """

    name: str
    session_headers: Mapping[bytes, int] = field(default_factory=dict)
    markers: HarnessMarkers = field(default_factory=HarnessMarkers)
    tools: ToolSpecs = field(default_factory=dict)
    match_rules: MatchRules = MatchRules()
    sub_agent: MatchRules = MatchRules()
    thread_header: str = ""
    side_call: MatchRules = MatchRules()
    always_has_tools: bool = False
    masks_results: bool = False
    compaction: ClientCompaction | None = None


def merge_profiles(name: str, profiles: Iterable[Profile]) -> Profile:
    """Return one profile with the session headers, markers and tools of all of these."""
    profiles = list(profiles)
    session_headers: dict[bytes, int] = {}
    tools: dict[str, ToolSpec] = {}
    for profile in profiles:
        session_headers.update(profile.session_headers)
        tools.update(profile.tools)
    markers = {}
    for marker_field in fields(HarnessMarkers):
        values = (value for profile in profiles for value in getattr(profile.markers, marker_field.name))
        markers[marker_field.name] = tuple(dict.fromkeys(values))
    return Profile(name, session_headers, HarnessMarkers(**markers), tools)


def match_start(patterns: Patterns, text: str) -> re.Match[str] | None:
    """Match any of the patterns at the start of a text, so that a file which merely quotes a marker does not match."""
    if not patterns:
        return None
    return re.match(rf"\s{{0,20}}(?:{_any_of(patterns)})", text)


def matches_end(patterns: Patterns, text: str) -> bool:
    """Return whether a text ends in any of the patterns."""
    return bool(re.search(rf"(?:{_any_of(patterns)})\s*$", text[-END_SEARCH_CHARACTERS:]))


def search_any(patterns: Patterns, text: str) -> re.Match[str] | None:
    """Return the first place in a text where any of the patterns matches."""
    return re.search(_any_of(patterns), text)


def _any_of(patterns: Iterable[str]) -> str:
    return "|".join(patterns) or _NEVER_MATCHES
