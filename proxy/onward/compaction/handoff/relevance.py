"""Finds what in a history is relevant to the user's current request.

A request often leans on what came before it. "Fix 2 and 3" means nothing without the reply that it answers, and "fix
the KeyError" needs the output that showed that error. Everything else loses relevance as it ages.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance.tool_results import is_denial
from onward.analysis.recall_channel import usable_reference
from onward.analysis.text.control_tags import escape_trusted_tags
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import LIST_ITEM, equal_share_cap, shorten, shorten_list
from onward.analysis.tools.arguments import as_strings, subject_value
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.files import possible_file_names
from onward.analysis.tools.results import READ_ONLY_KINDS, classify_result
from onward.history.memo import memoize
from onward.history.message import Role, TokenCounter

# A step of this age has half its first relevance. It is about one round of reading, editing and testing.
HALF_LIFE_STEPS = 10

# A request of up to a few sentences leans on what was said before it.
MAX_SHORT_REQUEST_CHARACTERS = 600
# A request this brief leaves the matter under discussion as it was.
MAX_BRIEF_REQUEST_CHARACTERS = 120
# So many requests are followed back. A plan is agreed within a few short turns: "why?", "drop the third", "go".
MAX_REQUESTS_FOLLOWED = 4
# The label above each quoted reply.
LABEL_TOKENS = 16

# So many of the last commands before the request are searched for the error that it mentions.
MAX_SEARCHED_COMMANDS = 60
# So much at the end of an output or of a request is searched.
MAX_SEARCHED_CHARACTERS = 20_000

_PLAN_HEADING = re.compile(r"<proposed_plan>|^[#* ]{0,8}Plan[:*]{0,3}$", re.M)
# An identifier, a code or a path: a word that two texts do not share by chance.
_DISTINCTIVE_WORD = re.compile(r"\b(?=\w*(?:[a-z][A-Z]|[A-Za-z]_|_[A-Za-z]|[A-Z]{2}\d|[A-Z]{5}))\w{5,80}")


class _ReferredText(NamedTuple):
    """A reply or a plan that the user refers to, with the label that introduces it in a handoff."""

    message_index: int
    label: str
    text: str


def recency_weight(age_steps: int) -> float:
    """Return a factor from 1 down for a step's age. It falls slowly later on, since agents do return to old work."""
    return 1 / (1 + max(age_steps, 0) / HALF_LIFE_STEPS)


def has_list(text: str) -> bool:
    """Return whether a text holds a plan or a list, whose items the user may refer to by number."""
    return bool(_PLAN_HEADING.search(text)) or len(LIST_ITEM.findall(text)) > 1


def shorten_reply(
    reply: str, max_tokens: int, count_tokens: TokenCounter, reference: str, is_for_user: bool = True
) -> str:
    """Return a reply within `max_tokens`. A list for the user, who may name its items, keeps the start of each."""
    if is_for_user and has_list(reply):
        return shorten_list(reply, max_tokens, count_tokens, reference)
    return shorten(reply, max_tokens, count_tokens, fill=False, reference=reference)


def quote_referred_replies(analysis: AnalyzedHistory, cut: int, max_tokens: int) -> dict[int, str]:
    """Quote the reply that the user answered, and the plan or list under discussion, if they are before `cut`.

    Return each labelled quote by the index of its message.
    """
    referred = {found.message_index: found for found in _find_referred_texts(analysis) if found.message_index < cut}
    markers = analysis.profile.markers
    texts = {index: escape_trusted_tags(redact(referred[index].text), markers) for index in sorted(referred)}
    sizes = [analysis.count_tokens(text) for text in texts.values()]
    tokens_each = equal_share_cap(sizes, max_tokens - LABEL_TOKENS * len(texts))

    quotes = {}
    for index, text in texts.items():
        shown = shorten_reply(text, tokens_each, analysis.count_tokens, usable_reference(analysis, index))
        label = referred[index].label + usable_reference(analysis, index, " ({})")
        if shown != text:
            label += ", shortened"
        if shown:
            quotes[index] = f"{label}:\n{shown}"
    return quotes


@memoize
def names_under_discussion(analysis: AnalyzedHistory) -> set[str]:
    """Return the words that could name a file, in the current request and in the reply that it answers."""
    return possible_file_names(f"{analysis.request_text}\n{_answered_reply_text(analysis)}")


def _find_referred_texts(analysis: AnalyzedHistory) -> Iterator[_ReferredText]:
    request_index = analysis.request_index
    if request_index is None:
        return
    provenance = analysis.provenance
    messages = analysis.history.messages

    later_indices = range(request_index + 1, len(provenance))
    last_aside = next((index for index in reversed(later_indices) if provenance[index].user_text), None)
    if last_aside is not None:
        reply_index = _find_reply_before(analysis, last_aside)
        if reply_index is not None:
            yield _ReferredText(reply_index, "Your reply before the user's last words", messages[reply_index].text)

    requests = [index for index in range(request_index + 1) if provenance[index].is_request]
    recent_requests = requests[-MAX_REQUESTS_FOLLOWED:]
    yield from _find_answered_replies(analysis, recent_requests)
    yield from _find_last_plan(analysis, recent_requests[0])


def _find_answered_replies(analysis: AnalyzedHistory, requests: list[int]) -> Iterator[_ReferredText]:
    """Yield the reply that the current request answers, and a list that the last few brief requests have discussed."""
    for index in reversed(requests):
        request_length = len(analysis.provenance[index].user_text)
        is_short = request_length <= MAX_SHORT_REQUEST_CHARACTERS
        reply_index = _find_reply_before(analysis, index)
        if reply_index is not None:
            reply = analysis.history.messages[reply_index].text
            is_list = has_list(reply)
            if index == analysis.request_index and (is_short or is_list):
                yield _ReferredText(reply_index, "Your reply that the current request answers", reply)
            elif is_list and is_short:
                yield _ReferredText(reply_index, "A list that you put to the user a little earlier", reply)
            if is_list:
                return
        if request_length > MAX_BRIEF_REQUEST_CHARACTERS:
            return


def _find_last_plan(analysis: AnalyzedHistory, start: int) -> Iterator[_ReferredText]:
    """Yield the last plan from `start` on that the user did not turn down."""
    for exchange in reversed(list_exchanges(analysis, start)):
        if exchange.spec.kind is not ToolKind.PLAN:
            continue
        if exchange.result.is_flagged or is_denial(exchange.result.text, analysis.profile):
            continue
        # Some clients pass the plan in the tool call, and some give it back in the result.
        texts = [*as_strings(subject_value(exchange.spec, exchange.call.arguments)), exchange.result.text]
        yield _ReferredText(exchange.result_index, "The plan that you last proposed", max(texts, key=len))
        return


def _find_reply_before(analysis: AnalyzedHistory, user_index: int) -> int | None:
    """Return the index of the reply that a user message answers, or None if the user interrupted a tool call."""
    for index in reversed(range(user_index)):
        message = analysis.history.messages[index]
        if message.role is Role.ASSISTANT:
            is_plain_reply = message.text.strip() and not message.calls_client_tools
            return index if is_plain_reply else None
    return None


def _answered_reply_text(analysis: AnalyzedHistory) -> str:
    if analysis.request_index is None:
        return ""
    reply_index = _find_reply_before(analysis, analysis.request_index)
    if reply_index is None:
        return ""
    return analysis.history.messages[reply_index].text


def find_error_under_discussion(analysis: AnalyzedHistory) -> Exchange | None:
    """Return the exchange whose output the current request most likely refers to.

    That is the output with the most distinctive words of the request, or else the failure with the most of those in the
    reply that the request answers, or else the last command before the request if that failed. A command that has been
    run again since does not count.
    """
    request_index = analysis.request_index
    if request_index is None:
        return None
    latest_runs = {
        exchange.command or exchange: exchange for exchange in list_exchanges(analysis) if _may_show_error(exchange)
    }
    candidates = [exchange for exchange in latest_runs.values() if exchange.result_index < request_index]
    candidates.sort(key=lambda exchange: exchange.result_index)
    candidates = candidates[-MAX_SEARCHED_COMMANDS:]
    if not candidates:
        return None

    failures = [exchange for exchange in candidates if exchange.result.failed]
    best_match = _find_best_match(analysis.request_text, candidates)
    if best_match is None:
        best_match = _find_best_match(_answered_reply_text(analysis), failures)
    if best_match is None and candidates[-1].result.failed:
        return candidates[-1]
    return best_match


def _may_show_error(exchange: Exchange) -> bool:
    if exchange.result.failed:
        return True
    return bool(exchange.command) and classify_result(exchange) not in READ_ONLY_KINDS


def _find_best_match(text: str, exchanges: Sequence[Exchange]) -> Exchange | None:
    """Return the exchange whose result shares the most distinctive words with a text. Of equals, the later wins."""
    words = _distinctive_words(text)
    if not words:
        return None
    shared_counts = {exchange: len(words & _distinctive_words(exchange.result.text)) for exchange in exchanges}
    if not any(shared_counts.values()):
        return None
    return max(exchanges, key=lambda exchange: (shared_counts[exchange], exchange.result_index))


def _distinctive_words(text: str) -> set[str]:
    return set(_DISTINCTIVE_WORD.findall(text[-MAX_SEARCHED_CHARACTERS:]))
