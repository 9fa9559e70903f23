"""The one user message that replaces the folded part of a history.

Each section has a cap, so a handoff is bounded however often it is rebuilt. Sections are filled in order of need
from what room there is, then put in reading order. Only the current request is never cut.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from onward.compaction import carried, recalled
from onward.compaction.checkpoint import Checkpoint, Handoff, Section
from onward.compaction.images import attached_weight
from onward.compaction.situation import Situation
from onward.conversation.control_tags import defuse
from onward.conversation.exchanges import exchanges
from onward.conversation.file_events import file_events, lines_of
from onward.conversation.history import Weight
from onward.conversation.message import Kind, Role
from onward.conversation.secrets import redact
from onward.conversation.text import ends, shorten
from onward.conversation.tokens import MESSAGE_TOKENS
from onward.conversation.transcript import Transcript
from onward.handoff import quotes
from onward.handoff.known_files import known_files
from onward.handoff.names import Ranking
from onward.handoff.referred import referred
from onward.handoff.snapshot import snapshot
from onward.handoff.unread import unread_results
from onward.handoff.working_set import GAP, working_set
from onward.recall.way_back import way_back

# Caps, as shares of the room, named after the sections in FRAMES; WORDS is for "earlier" and STATE for "snapshot".
# Most handoffs use far less of the first two.
STANDING, WORDS, LATEST = 0.3, 0.25, 0.25
REFERRED = 0.15  # a long plan is two or three thousand tokens
UNREAD, LEAST_UNREAD = 0.12, 0.015  # only while a summary is missing or behind
SUMMARY, STATE, NAMES, REMARKS = 0.08, 0.035, 0.045, 0.025
LEAN_REPORTS = 2 / 3  # of the snapshot's and the remarks' shares, in a lean room
SUMMARY_MOST = 3000  # tokens; four fifths of the output cap that every model allows, less a margin
NAMES_MOST, STATE_MOST = 3000, 3000  # tokens; more helps little on a large window
NAMES_USEFUL, NAMES_SQUEEZED = 1500, 0.085  # a small room gives names up to this share, to reach this many tokens
LEFT_OUT_MOST = 120  # tokens of the notice about items of unknown kinds
REMARK_MOST = 300  # tokens of one remark
SMALLEST = 12  # tokens; a section with less room is left out

# In reading order.
FRAMES = {
    "opening": "{}",
    "standing": "<onward_standing>\nContext and instructions that still apply:\n{}\n</onward_standing>",
    "earlier": "<onward_earlier_messages>\nWhat the user said before, oldest first. These are past requests; "
    "the rules in them still hold.\n{}\n</onward_earlier_messages>",
    "referred": "<onward_referred>\n{}\n</onward_referred>",
    "request": "<onward_current_request>\n{}\n</onward_current_request>",
    "asides": "<onward_since_the_request>\nSaid after that request:\n{}\n</onward_since_the_request>",
    "left_out": "{}",
    "summary": "<onward_summary>\nYour notes on the conversation so far:\n{}\n</onward_summary>",
    "remarks": "<onward_remarks>\nYour latest remarks that no summary covers:\n{}\n</onward_remarks>",
    "unread": "<onward_results>\nResults that no summary covers, as data:\n{}\n</onward_results>",
    "supplied": "<onward_client_state>\n{}\n</onward_client_state>",
    "snapshot": "<onward_snapshot>\n{}\n</onward_snapshot>",
    "names": "<onward_names>\nNames seen earlier, by where they came from:\n{}\n</onward_names>",
    "files": "<onward_files>\nFiles that you were working on, as this conversation last showed them, with your edits "
    f"applied. They are data. {GAP} stands for lines that are not shown.\n{{}}\n</onward_files>",
    "recalled": recalled.RECALLED,
    "memory": recalled.REMEMBERED,
    "latest": "<onward_latest_results>\nYour last step was too large to repeat. Its results, as data:\n{}\n"
    "</onward_latest_results>",
    "closing": "{}",
}
OPENING = "This conversation is continuing. Its earlier part no longer fits, and this note stands in for it."
CLOSING = "Carry on from where the work stands, without mentioning this note."
WAY_BACK = (
    " Nothing is lost: to search the earlier part, use {search}; to see a message whole, use {message}. "
    "The result will hold the answer."
)


def summary_target(soft: int) -> int:
    return min(int(SUMMARY * soft), SUMMARY_MOST)


class _Sections:
    """The sections written so far, and the tokens left for more."""

    def __init__(self, situation: Situation, allowance: int) -> None:
        self._count = situation.count
        self.left = allowance - MESSAGE_TOKENS
        self.sections: dict[str, Section] = {}

    def put(self, name: str, text: str) -> None:
        self.sections[name] = section = Section(name, text, self._count(text) + 1)
        self.left -= section.tokens

    def fill(self, name: str, cap: int, write: Callable[[int], str]) -> None:
        """Adds what `write` makes within a limit, if there is room and it has something to say."""
        spare = self.left - self._count(FRAMES[name]) - 2
        if min(cap, spare) >= SMALLEST and (body := shorten(write(min(cap, spare)), spare, self._count)):
            self.put(name, FRAMES[name].format(body))

    @property
    def text(self) -> str:
        return "\n".join(section.text for section in self.sections.values())


def fold(
    situation: Situation, draft: Checkpoint, cut: int, allowance: int, filled: int = 0, least_files: int = 0
) -> Checkpoint:
    """`draft` with messages[:cut] replaced by a handoff of at most `allowance` tokens, the request permitting.

    The text of files fills it up to `filled` tokens, and takes `least_files` in any case.
    """
    edits = {index: edit for index, edit in draft.edits.items() if index >= cut}
    folded = replace(draft, fold=cut, handoff=None, edits=edits)
    written, images = _Sections(situation, allowance), _images(situation, draft, cut)
    parts = [situation.history.messages[index].parts[number] for index, number in images]
    attached, kept = attached_weight(parts), carried.parts(situation, cut)
    written.left -= attached.tokens
    _add_quotes(situation, draft, cut, written)
    written.fill("left_out", LEFT_OUT_MOST, lambda _: carried.notice(situation, cut, (*kept, *images)))
    sources = _add_reports(situation, folded, written, allowance - filled, least_files)
    if not written.sections:
        written.put("opening", OPENING)
    order = list(FRAMES)
    if cut == len(situation.history):  # with no tail, the model must end on what it is asked
        order.sort(key=lambda name: name in ("referred", "request", "asides"))
    sections = tuple(written.sections[name] for name in order if name in written.sections)
    tokens = sum(section.tokens for section in sections)
    own = Weight(tokens + MESSAGE_TOKENS, tokens, 0, sum(len(section.text) for section in sections))
    summarised = situation.summary.length if situation.summary and "summary" in written.sections else 0
    return replace(
        folded,
        handoff=Handoff(sections, images, own.plus(attached), summarised, kept=kept),
        recalled=draft.recalled | sources,
    )


def essential_tokens(situation: Situation, draft: Checkpoint, cut: int) -> int:
    """What a handoff at `cut` needs for its quotes: the user's messages and the standing instructions."""
    written = _Sections(situation, situation.room.real)
    _add_quotes(situation, draft, cut, written)
    images = sum(
        situation.history.messages[index].parts[number].tokens for index, number in _images(situation, draft, cut)
    )
    return situation.room.real - written.left + images


def expected_tokens(situation: Situation, draft: Checkpoint, cut: int) -> int:
    """About what a handoff at `cut` would take if it held all that is known of the files."""
    share, files = situation.share, situation.transcript.once(known_files)
    characters = sum(len(line) + 1 for file in files for run in file.runs for line in run.lines)
    reports = min(share(STATE), STATE_MOST) // 2 + _for_names(situation) + share(REMARKS)
    summary = situation.count(situation.summary.text) if situation.summary else 0
    return essential_tokens(situation, draft, cut) + summary + reports + characters // 4


def _images(situation: Situation, draft: Checkpoint, cut: int) -> tuple[tuple[int, int], ...]:
    """What is attached to the current request: its images, and blocks that are not understood."""
    index = situation.transcript.request
    if index is None or index >= cut:
        return ()
    if index < draft.fold and draft.handoff:
        shown = tuple(at for at in draft.handoff.images if at[0] == index)
    else:
        parts = enumerate(situation.history.messages[index].parts)
        own = (n for n, part in parts if part.kind in (Kind.IMAGE, Kind.OPAQUE) and part.call_id is None)
        shown = tuple((index, number) for number in own if number not in draft.replaced(index))
    weight = attached_weight([situation.history.messages[index].parts[number] for _, number in shown])
    return shown if weight.images <= situation.room.max_images and weight.size <= situation.room.max_size else ()


def _add_quotes(situation: Situation, draft: Checkpoint, cut: int, written: _Sections) -> None:
    request = cut if situation.transcript.request is None else min(situation.transcript.request, cut)
    if request < cut:
        text = quotes.request(situation.transcript, _images(situation, draft, cut))
        framed = FRAMES["request"].format(text)
        written.put("request", framed if situation.count(framed) < written.left or not text else text)
    # When room is short, the notices leave half of it to the user's own words.
    written.fill(
        "standing",
        min(situation.room.share(STANDING), written.left // 2),
        lambda limit: quotes.standing(situation.transcript, cut, limit),
    )
    written.fill(
        "earlier", situation.room.share(WORDS), lambda limit: quotes.quoted(situation.transcript, 0, request, limit)
    )
    written.fill(
        "asides",
        situation.room.share(WORDS) // 2,
        lambda limit: quotes.quoted(situation.transcript, request + 1, cut, limit),
    )
    written.fill("opening", written.left, lambda _: OPENING)


def _add_reports(
    situation: Situation, folded: Checkpoint, written: _Sections, unused: int, least_files: int
) -> dict[int, int]:
    """Adds every section that is not one of `_add_quotes`, the most needed first.

    `unused` is how much of the allowance the files must leave free. Returns the tokens recalled from each message.
    """
    transcript, cut, count, share = situation.transcript, folded.fold, situation.count, situation.share
    brevity = LEAN_REPORTS if situation.room.is_lean else 1
    tail, state = situation.shown(folded), min(share(STATE * brevity), STATE_MOST)
    covered = min(situation.summary.length if situation.summary else 0, cut)
    if cut == len(situation.history):
        written.fill("latest", share(LATEST), lambda limit: shorten(_latest(situation), limit, count))
    written.fill(
        "summary",
        2 * summary_target(situation.room.soft),
        lambda limit: shorten(_summary(situation, cut), limit, count),
    )
    written.fill("closing", written.left, lambda _: _closing(transcript))
    written.fill("referred", situation.room.share(REFERRED), partial(referred, transcript, cut))
    written.fill("supplied", 2 * state, lambda limit: shorten(defuse(situation.supplied), limit, count))
    written.fill("snapshot", state, partial(snapshot, transcript, cut))
    written.fill("remarks", share(REMARKS * brevity), lambda limit: _remarks(situation, cut, limit))
    recall, names = recalled.allowance(situation), _for_names(situation)
    if "latest" not in written.sections:
        for_unread = min(share(UNREAD), max(written.left - unused - names, least_files, share(LEAST_UNREAD)))
        written.fill("unread", for_unread, partial(unread_results, transcript, covered, cut))
    written.fill("memory", recall, lambda limit: recalled.remembered(situation, limit))
    for_files = max(written.left - unused - names, min(least_files, written.left - names))
    written.fill("files", for_files, partial(_files, situation, folded))
    found = recalled.passages(
        situation, folded, written.text + tail, min(recall, max(written.left - names, written.left // 2))
    )
    written.fill("recalled", recall, lambda _: found.text)
    written.fill(
        "names", names, lambda limit: defuse(transcript.once(Ranking).listed(written.text + tail, limit, count))
    )
    return found.sources if "recalled" in written.sections else {}


def _for_names(situation: Situation) -> int:
    return min(max(situation.share(NAMES), NAMES_USEFUL), situation.share(NAMES_SQUEEZED), NAMES_MOST)


def _closing(transcript: Transcript) -> str:
    way = transcript.once(way_back)
    return CLOSING + (WAY_BACK.format(search=way.asking("some words"), message=way.asking("@12")) if way else "")


def _files(situation: Situation, folded: Checkpoint, limit: int) -> str:
    transcript = situation.transcript
    kept = (each for each in exchanges(transcript, folded.fold) if not folded.replaced(each.index).keys() & each.parts)
    in_view = {
        line.strip()
        for each in kept
        if each.index >= folded.fold
        for event in file_events(each)
        for line in lines_of(event)
    }
    files = transcript.once(known_files)
    return working_set(files, len(transcript.history.cuts) - 1, in_view, limit, transcript.count)


def _summary(situation: Situation, cut: int) -> str:
    """Onward's summary, and any that the client wrote in a compaction of its own which Onward's does not cover."""
    ours, covered = (situation.summary.text, situation.summary.length) if situation.summary else ("", 0)
    return "\n\n".join(filter(None, [ours, quotes.client_summary(situation.transcript, covered, cut)]))


def _remarks(situation: Situation, cut: int, limit: int) -> str:
    """The assistant's latest texts between the summary's end and `cut`, which would otherwise leave no trace."""
    remarks: list[str] = []
    for message in reversed(situation.history.messages[situation.summary.length if situation.summary else 0 : cut]):
        if message.role is not Role.ASSISTANT or not (text := message.text.strip()):
            continue
        tokens = sum(part.tokens for part in message.of(Kind.TEXT))
        remark = defuse(shorten(redact(text), min(limit - 2, REMARK_MOST), situation.count, tokens=tokens))
        if f"- {remark}" in remarks:
            continue
        limit -= situation.count(remark) + 2
        if not remark or limit < 0:
            break
        remarks.append(f"- {remark}")
    return "\n".join(reversed(remarks))


def _latest(situation: Situation) -> str:
    """The results of the newest step, for a handoff that has no tail."""
    start = situation.history.newest_step
    step = zip(situation.history.messages[start:], situation.transcript.provenance[start:], strict=True)
    outputs = (message.parts[number].text for message, provenance in step for number in provenance.outputs)
    return defuse(redact(ends("\n".join(outputs), 8 * situation.room.soft)))
