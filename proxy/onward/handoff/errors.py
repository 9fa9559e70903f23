"""Finding the output that the current request is about, such as the failure in "fix the KeyError"."""

from __future__ import annotations

import re

from onward.handoff.referred import answered_reply
from onward.transcript.exchanges import Exchange, exchanges
from onward.transcript.results import Nature, nature
from onward.transcript.transcript import Transcript

SEARCHED_CALLS = 60  # the last before the request
SEARCHED_CHARACTERS = 20_000  # at the end of an output or of a request
# An identifier, a code or a path: a word that two texts do not share by chance.
_DISTINCTIVE = re.compile(r"\b(?=\w*(?:[a-z][A-Z]|[A-Za-z]_|_[A-Za-z]|[A-Z]{2}\d|[A-Z]{5}))\w{5,80}")


def error_under_discussion(transcript: Transcript) -> Exchange | None:
    """Return the command whose output the request most likely refers to.

    That is the one whose output has most of the request's distinctive words, or else the last command before the
    request, if the harness reported that it failed. A command that has been run again since does not count.
    """
    request = transcript.request
    if request is None:
        return None
    latest_runs = {call.command or call: call for call in exchanges(transcript) if _may_report_errors(call)}
    calls = sorted((call for call in latest_runs.values() if call.index < request), key=lambda call: call.index)
    calls = calls[-SEARCHED_CALLS:]
    if not calls:
        return None
    for text in (transcript.request_text, answered_reply(transcript)):
        words = _distinctive_words(text)
        candidates = calls if text is transcript.request_text else [call for call in calls if call.result.failed]
        shared = [len(words & _distinctive_words(call.result.text)) for call in candidates] if words else []
        if any(shared):
            return max(zip(shared, candidates, strict=True), key=lambda pair: (pair[0], pair[1].index))[1]
    return calls[-1] if calls[-1].result.failed else None


def _may_report_errors(call: Exchange) -> bool:
    return call.result.failed or (bool(call.command) and nature(call) in (Nature.LOG, Nature.IRREPLACEABLE))


def _distinctive_words(text: str) -> set[str]:
    return set(_DISTINCTIVE.findall(text[-SEARCHED_CHARACTERS:]))
