"""Assembles a handoff from its sections, and divides the available tokens among them.

Every section has a cap, so a handoff stays bounded however often it is rebuilt. The sections are filled in order of
need, each from the tokens that are left, and are then put into reading order. Only the current request is never cut.

Caps are shares of one of two sizes. What the user said gets a share of the budget's target. What Onward adds gets a
share of the working size, which is smaller when the aim is to save money.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace
from functools import partial

from onward.analysis.dating import DateLineCosts
from onward.analysis.provenance.returned_handoff import HANDOFF_OPENING
from onward.analysis.quoting import describe_caveats, redacted_part_ends
from onward.analysis.recall_channel import find_recall_channel, usable_reference
from onward.analysis.text.control_tags import ESCAPED_BRACKET, escape_control_tags, escape_trusted_tags
from onward.analysis.text.secrets import REDACTED
from onward.analysis.text.truncation import join_nonempty, keep_ends, shorten
from onward.analysis.tools.exchanges import Exchange
from onward.compaction.checkpoint import Checkpoint, Handoff, HandoffSection
from onward.compaction.context import PlanContext
from onward.compaction.handoff.action_log import (
    EMPTY_ACTION_LOG,
    ENTRY_OVERHEAD_TOKENS,
    ActionLog,
    build_action_log,
    render_action_log,
)
from onward.compaction.handoff.excerpts import MAX_CHARACTERS_PER_TOKEN, build_excerpts, estimate_excerpt_tokens
from onward.compaction.handoff.quotes import (
    UserQuotes,
    find_client_summary,
    quote_current_request,
    quote_standing_notices,
    quote_user_messages,
    tokens_saved_on_pastes,
)
from onward.compaction.handoff.relevance import names_under_discussion, quote_referred_replies
from onward.compaction.handoff.sections import FRAMES, MIN_SECTION_TOKENS, SEPARATOR_TOKENS, SectionName, SectionSet
from onward.compaction.handoff.snapshot import build_snapshot
from onward.compaction.layout import attachment_size
from onward.compaction.recall.insertion import (
    format_memories,
    recall_for_request,
    recalls_beside_request,
    request_recall_tokens,
    unasked_recall_tokens,
)
from onward.compaction.sticky_parts import describe_dropped_parts, find_redundant_pins, select_sticky_parts
from onward.history.history import Size
from onward.history.pairing import PartPosition
from onward.history.tokens import MESSAGE_TOKENS

# The cap on each section, as a share. Most handoffs use far less than the first two.
STANDING_SHARE = 0.3
USER_MESSAGES_SHARE = 0.25
LATEST_RESULTS_SHARE = 0.25
# A long plan is two or three thousand tokens.
REFERRED_SHARE = 0.15
# The action log's share does not include the user's messages. It does include the share for tool calls and results.
ACTION_LOG_SHARE = 0.12
TOOL_CALLS_SHARE = 0.08
SUMMARY_SHARE = 0.04
SNAPSHOT_SHARE = 0.03

# The factor on the action log's shares when the log also has to stand in for a summary.
NO_SUMMARY_FACTOR = 2
# The factor on the action log's and the snapshot's shares when `max_context` has made the budget small.
COST_CAPPED_FACTOR = 2 / 3
# Under `save`, the action log may take this much where the window allows. It is all that is said in some 200 calls.
USEFUL_ACTION_LOG_TOKENS = 15_000
# This is four fifths of the output cap that every model allows, less a margin.
MAX_SUMMARY_TOKENS = 3000
# A longer snapshot helps little, even with a large window.
MAX_SNAPSHOT_TOKENS = 3000
MAX_DROPPED_PARTS_NOTICE_TOKENS = 120
# The notes at the ends of the action log's two sections.
ACTION_LOG_NOTES_TOKENS = 4 * MIN_SECTION_TOKENS
# The caveats may reserve at most one token in so many.
CAVEAT_RESERVE_DIVISOR = 8
# So many steps after a request, the model has used whatever bears on it, and nothing more is recalled for it.
MAX_RECALL_AGE_STEPS = 10
# About the share of a history's tokens that its complete action log takes.
COMPLETE_ACTION_LOG_SHARE = 0.2

# In a view with no tail these sections come last, so that the model ends on what it is asked.
_REQUEST_SECTIONS = (SectionName.REFERRED_REPLIES, SectionName.REQUEST, SectionName.LOG_AFTER_REQUEST)

CLOSING_TEXT = "Carry on from where the work stands, without mentioning this note."
RECALL_INSTRUCTIONS = (
    " Nothing is lost: to search the earlier part, use {search}; to see a message whole, or a call with its "
    "result, use {message}. The result will hold the answer."
)


def replace_prefix_with_handoff(
    context: PlanContext,
    draft: Checkpoint,
    cut: int,
    max_tokens: int,
    target_tokens: int = 0,
    min_excerpt_tokens: int = 0,
) -> Checkpoint:
    """Return `draft` with `messages[:cut]` replaced by a handoff.

    Args:
        context: The call that is being planned.
        draft: The checkpoint so far.
        cut: The index at which the tail starts.
        max_tokens: The limit on the handoff. Only the current request can make it exceed that.
        target_tokens: File excerpts are added until the handoff has this size.
        min_excerpt_tokens: File excerpts may take this much even if the handoff is already past its target.
    """
    tail_edits = {index: edit for index, edit in draft.edits.items() if index >= cut}
    compacted = replace(draft, fold=cut, handoff=None, edits=tail_edits)
    attachments = _request_attachments(context, draft, cut)
    attachments_size = attachment_size(context.history, attachments)
    sticky_parts = select_sticky_parts(context, cut)

    builder = _HandoffBuilder(context, cut, max_tokens - attachments_size.tokens)
    builder.add_quotes(attachments)
    builder.add_dropped_parts_notice(shown_parts=(*sticky_parts, *attachments))
    builder.reserve_caveats()
    action_log = builder.add_progress()
    builder.add_memories()
    builder.add_excerpts(compacted, max_tokens - target_tokens, min_excerpt_tokens)
    recalled_tokens = builder.add_recalled_passages(compacted)
    sections = builder.finish()

    text_tokens = sum(section.tokens for section in sections)
    characters = sum(len(section.text) for section in sections)
    text_size = Size(tokens=text_tokens + MESSAGE_TOKENS, text_tokens=text_tokens, wire_bytes=characters)
    handoff = Handoff(
        sections=sections,
        images=attachments,
        weight=text_size.plus(attachments_size),
        summarised=builder.summarised_count,
        kept=sticky_parts,
        is_recorded=action_log.is_complete,
        gives_reasons=action_log.gives_reasons,
        omitted_pins=find_redundant_pins(context.history, cut, sticky_parts),
    )
    return replace(compacted, handoff=handoff, recalled={**draft.recalled, **recalled_tokens})


def count_essential_tokens(context: PlanContext, draft: Checkpoint, cut: int) -> int:
    """Return the tokens that a handoff at `cut` needs for the user's messages and the standing instructions."""
    attachments = _request_attachments(context, draft, cut)
    builder = _HandoffBuilder(context, cut, context.budget.limit)
    builder.add_quotes(attachments)
    return context.budget.limit - builder.remaining_tokens + attachment_size(context.history, attachments).tokens


def estimate_full_handoff_tokens(context: PlanContext, draft: Checkpoint, cut: int, max_excerpt_tokens: int) -> int:
    """Estimate the size of a handoff at `cut` that holds every quotable excerpt, up to `max_excerpt_tokens`."""
    max_log_tokens, _ = action_log_limits(context, cut)
    complete_log_tokens = int(COMPLETE_ACTION_LOG_SHARE * context.history.size_between(0, cut).tokens)
    max_snapshot_tokens = min(context.share_of_working_size(SNAPSHOT_SHARE), MAX_SNAPSHOT_TOKENS)
    summary_tokens = context.count_tokens(context.summary.text) if context.summary else 0
    return (
        count_essential_tokens(context, draft, cut)
        + summary_tokens
        + min(max_log_tokens, complete_log_tokens)
        + max_snapshot_tokens // 2
        + estimate_excerpt_tokens(context.analysis, cut, max_excerpt_tokens)
    )


def summary_target_tokens(budget_target: int) -> int:
    """Return the length to ask of a summary, given the target size of the view."""
    return min(int(SUMMARY_SHARE * budget_target), MAX_SUMMARY_TOKENS)


def action_log_limits(context: PlanContext, cut: int) -> tuple[int, int]:
    """Return the tokens for the action log of a handoff at `cut`, and how many of those tool calls may take."""
    factor: float = 1
    if context.budget.is_cost_capped:
        factor = COST_CAPPED_FACTOR
    elif context.summary is None or context.summary.length < cut:
        factor = NO_SUMMARY_FACTOR
    log_share = ACTION_LOG_SHARE * factor
    useful_tokens = min(context.budget.share_of_target(log_share), USEFUL_ACTION_LOG_TOKENS)
    max_tokens = max(context.share_of_working_size(log_share), useful_tokens)
    return max_tokens, context.share_of_working_size(TOOL_CALLS_SHARE * factor)


def _request_attachments(context: PlanContext, draft: Checkpoint, cut: int) -> tuple[PartPosition, ...]:
    """Return the current request's attachments that a handoff at `cut` has to carry, if they fit the budget."""
    index = context.analysis.request_index
    if index is None or index >= cut:
        return ()
    if index < draft.fold and draft.handoff:
        attachments = tuple(position for position in draft.handoff.images if position[0] == index)
    else:
        attachments = tuple(
            (index, part_index)
            for part_index, part in enumerate(context.history.messages[index].parts)
            if part.is_attachment and part_index not in draft.replaced_parts(index)
        )
    if context.budget.allows_payload(attachment_size(context.history, attachments)):
        return attachments
    return ()


class _HandoffBuilder:
    """Writes the sections of the handoff for `messages[:cut]`. Its methods are called in order of need."""

    def __init__(self, context: PlanContext, cut: int, max_tokens: int) -> None:
        self._context = context
        self._analysis = context.analysis
        self._cut = cut
        self._has_tail = cut < len(context.history)
        self._sections = SectionSet(context.count_tokens, max_tokens - MESSAGE_TOKENS)
        # The user's messages in each of the action log's two sections.
        self._user_quotes: dict[SectionName, UserQuotes] = {}
        self._caveat_reserve = 0

    @property
    def remaining_tokens(self) -> int:
        return self._sections.remaining_tokens

    @property
    def summarised_count(self) -> int:
        """The number of messages that the handoff's summary covers, or 0 if it has none."""
        if self._context.summary and SectionName.SUMMARY in self._sections.by_name:
            return self._context.summary.length
        return 0

    def add_quotes(self, attachments: tuple[PartPosition, ...]) -> None:
        """Add what no handoff can do without: the request, the standing notices and the user's other messages."""
        budget = self._context.budget
        request_index = self._analysis.request_index
        if request_index is not None and request_index < self._cut:
            self._add_request(attachments)
        else:
            request_index = self._cut

        # When space is short, the notices leave half of it to the user's own words.
        notices_cap = min(budget.share_of_target(STANDING_SHARE), self.remaining_tokens // 2)
        write_notices = partial(quote_standing_notices, self._analysis, self._cut)
        self._sections.fill(SectionName.STANDING_NOTICES, notices_cap, write_notices)

        messages_cap = budget.share_of_target(USER_MESSAGES_SHARE)
        self._add_user_messages(SectionName.LOG_BEFORE_REQUEST, 0, request_index, messages_cap)
        self._add_user_messages(SectionName.LOG_AFTER_REQUEST, request_index + 1, self._cut, messages_cap // 2)
        self._sections.fill_with_text(SectionName.OPENING, HANDOFF_OPENING)

    def _add_request(self, attachments: tuple[PartPosition, ...]) -> None:
        request = quote_current_request(self._analysis, attachments)
        framed = FRAMES[SectionName.REQUEST].format(request)
        if request and self._context.count_tokens(framed) >= self.remaining_tokens:
            self._sections.put(SectionName.REQUEST, request)
        else:
            self._sections.put(SectionName.REQUEST, framed)

    def _add_user_messages(self, name: SectionName, start: int, end: int, cap: int) -> None:
        """Start a section of the action log with only the user's messages. The other entries join them later."""

        def write_body(max_tokens: int) -> str:
            user_quotes = quote_user_messages(self._analysis, start, end, max_tokens - MIN_SECTION_TOKENS)
            self._user_quotes[name] = user_quotes
            return render_action_log(self._analysis, user_quotes, [])

        self._sections.fill(name, cap, write_body)

    def add_dropped_parts_notice(self, shown_parts: tuple[PartPosition, ...]) -> None:
        self._sections.fill(
            SectionName.DROPPED_PARTS,
            MAX_DROPPED_PARTS_NOTICE_TOKENS,
            lambda _: describe_dropped_parts(self._context.history, self._cut, shown_parts),
        )

    def reserve_caveats(self) -> None:
        """Set tokens aside for the caveats, which can only be written once all other sections are known."""
        longest_caveats = describe_caveats(REDACTED + ESCAPED_BRACKET)
        needed = self._context.count_tokens(longest_caveats) + SEPARATOR_TOKENS
        self._caveat_reserve = min(needed, self.remaining_tokens // CAVEAT_RESERVE_DIVISOR)
        self._sections.remaining_tokens -= self._caveat_reserve

    def add_progress(self) -> ActionLog:
        """Add the sections that tell how far the work has come, and return the action log among them."""
        context = self._context
        sections = self._sections
        if not self._has_tail:
            latest_cap = context.share_of_working_size(LATEST_RESULTS_SHARE)
            sections.fill(SectionName.LATEST_RESULTS, latest_cap, self._write_latest_results)
        # A summary may overrun the length that was asked of it.
        sections.fill(SectionName.SUMMARY, 2 * summary_target_tokens(context.budget.target), self._write_summary)
        sections.fill_with_text(SectionName.CLOSING, self._write_closing())
        quoted_replies = self._add_referred_replies()

        snapshot_share = SNAPSHOT_SHARE
        if context.budget.is_cost_capped:
            snapshot_share *= COST_CAPPED_FACTOR
        snapshot_cap = min(context.share_of_working_size(snapshot_share), MAX_SNAPSHOT_TOKENS)
        sections.fill(SectionName.SUPPLIED_STATE, 2 * snapshot_cap, self._write_supplied_state)
        sections.fill(SectionName.SNAPSHOT, snapshot_cap, partial(build_snapshot, self._analysis, self._cut))
        return self._add_action_log(quoted_replies)

    def _write_latest_results(self, max_tokens: int) -> str:
        """Write the results of the newest step, for a handoff that has no tail to show them in."""
        history = self._context.history
        outputs = []
        references = []
        for index in range(history.newest_step_start, len(history)):
            if output_parts := self._analysis.provenance[index].outputs:
                outputs += [redacted_part_ends(history.messages[index], part_index) for part_index in output_parts]
                references.append(usable_reference(self._analysis, index))
        text = keep_ends("\n".join(outputs), MAX_CHARACTERS_PER_TOKEN * self._context.budget.target)
        text = escape_trusted_tags(text, self._analysis.profile.markers)
        return shorten(text, max_tokens, self._context.count_tokens, reference=join_nonempty(" ", references))

    def _write_summary(self, max_tokens: int) -> str:
        """Write Onward's summary, followed by any later one that the client wrote in a compaction of its own."""
        summary = self._context.summary
        own_summary = summary.text if summary else ""
        client_summary = find_client_summary(self._analysis, summary.length if summary else 0, self._cut)
        return shorten(join_nonempty("\n\n", [own_summary, client_summary]), max_tokens, self._context.count_tokens)

    def _write_closing(self) -> str:
        channel = find_recall_channel(self._analysis)
        if channel is None:
            return CLOSING_TEXT
        return CLOSING_TEXT + RECALL_INSTRUCTIONS.format(
            search=channel.describe_request("some words"), message=channel.describe_request("@12")
        )

    def _write_supplied_state(self, max_tokens: int) -> str:
        return shorten(escape_control_tags(self._context.supplied_state), max_tokens, self._context.count_tokens)

    def _add_referred_replies(self) -> set[int]:
        """Add the replies that the request refers to, and return the indices of those that were added."""
        name = SectionName.REFERRED_REPLIES
        max_tokens = min(self._context.budget.share_of_target(REFERRED_SHARE), self._sections.available_for(name))
        replies = quote_referred_replies(self._analysis, self._cut, max_tokens)
        self._sections.fill_with_text(name, "\n\n".join(replies.values()))
        return set(replies) if name in self._sections.by_name else set()

    def _add_action_log(self, quoted_replies: set[int]) -> ActionLog:
        """Put what the assistant said and did among the user's messages, which are in their sections already."""
        max_tokens, max_call_tokens = action_log_limits(self._context, self._cut)
        max_tokens += min(tokens_saved_on_pastes(self._analysis, self._cut), max_tokens)
        request_index = self._analysis.request_index
        if request_index is None:
            request_index = self._cut
        # Each section ends with the date that is in force where the view goes on.
        last_indices = (min(request_index, self._cut - 1), self._cut - 1)
        date_costs = DateLineCosts(self._analysis)
        for user_quotes in self._user_quotes.values():
            for quote in user_quotes.quotes:
                date_costs.pay(quote.message_index)
        overhead = self._action_log_overhead() + sum(map(date_costs.pay, last_indices))
        max_tokens = min(max_tokens, self.remaining_tokens - overhead)
        if max_tokens <= 0:
            return EMPTY_ACTION_LOG
        action_log = build_action_log(
            self._analysis, self._cut, self.summarised_count, max_tokens, max_call_tokens, quoted_replies, date_costs
        )

        before = [entry for entry in action_log.entries if entry.key.message_index <= request_index]
        after = [entry for entry in action_log.entries if entry.key.message_index > request_index]
        names = (SectionName.LOG_BEFORE_REQUEST, SectionName.LOG_AFTER_REQUEST)
        for name, entries, last_index in zip(names, (before, after), last_indices, strict=True):
            user_quotes = self._user_quotes[name] if name in self._sections.by_name else UserQuotes([], 0)
            if body := render_action_log(self._analysis, user_quotes, entries, last_index):
                self._sections.put(name, FRAMES[name].format(body))
        return action_log

    def _action_log_overhead(self) -> int:
        """Return the most that the action log takes besides its entries, with a gap after each user message."""
        frames = FRAMES[SectionName.LOG_BEFORE_REQUEST] + FRAMES[SectionName.LOG_AFTER_REQUEST]
        user_message_count = sum(len(user_quotes.quotes) for user_quotes in self._user_quotes.values())
        gap_tokens = 2 * ENTRY_OVERHEAD_TOKENS * user_message_count
        return self._context.count_tokens(frames) + ACTION_LOG_NOTES_TOKENS + gap_tokens

    def add_memories(self) -> None:
        cap = unasked_recall_tokens(self._context)
        self._sections.fill(SectionName.MEMORIES, cap, partial(format_memories, self._context))

    def add_excerpts(self, compacted: Checkpoint, tokens_to_leave: int, min_tokens: int) -> None:
        """Add file excerpts in all but `tokens_to_leave` of the remaining space, or in `min_tokens` if that is more."""

        def is_in_view(exchange: Exchange) -> bool:
            return compacted.shows_unchanged(exchange.result_index, exchange.result_parts)

        def write_body(max_tokens: int) -> str:
            return build_excerpts(self._analysis, is_in_view, names_under_discussion(self._analysis), max_tokens)

        cap = max(self.remaining_tokens - tokens_to_leave, min(min_tokens, self.remaining_tokens))
        self._sections.fill(SectionName.EXCERPTS, cap, write_body)

    def add_recalled_passages(self, compacted: Checkpoint) -> dict[int, int]:
        """Add hidden passages that bear on the request, and return the tokens recalled from each message."""
        if recalls_beside_request(self._context, compacted):
            return {}
        step_starts = self._context.history.step_starts
        steps_since_request = len(step_starts) - bisect_left(step_starts, self._analysis.request_index or 0)
        cap = request_recall_tokens(self._context)
        if steps_since_request > MAX_RECALL_AGE_STEPS:
            cap = 0  # Nothing is added, but the search still brings the index up to date for later recalls.
        visible_text = self._sections.text + self._context.view_text(compacted)
        recalled = recall_for_request(self._context, compacted, visible_text, min(cap, self.remaining_tokens))
        self._sections.fill(SectionName.RECALLED, cap, lambda _: recalled.text)
        return recalled.tokens_by_message if SectionName.RECALLED in self._sections.by_name else {}

    def finish(self) -> tuple[HandoffSection, ...]:
        """Add the caveats, and return all sections in reading order."""
        sections = self._sections
        sections.remaining_tokens += self._caveat_reserve
        sections.fill_with_text(SectionName.CAVEATS, describe_caveats(sections.text))
        if not sections.by_name:  # A message must not be empty, even if nothing fits.
            sections.put(SectionName.OPENING, HANDOFF_OPENING)
        order = [name for name in SectionName if name in sections.by_name]
        if not self._has_tail:
            order.sort(key=lambda name: name in _REQUEST_SECTIONS)
        return tuple(sections.by_name[name] for name in order)
