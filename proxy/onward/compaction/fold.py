"""The one user message that replaces the folded part of a history.

Each section has a cap, so a handoff is bounded however often it is rebuilt. Sections are filled in order of need
from what room there is, then put in reading order. Only the current request is never cut.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from onward.compaction.checkpoint import Checkpoint, Handoff, Section
from onward.compaction.images import EVICTED, attached_weight
from onward.compaction.situation import Case
from onward.conversation.history import Weight
from onward.conversation.message import Kind, Role
from onward.conversation.text import shorten
from onward.conversation.tokens import MESSAGE_TOKENS
from onward.handoff import quotes as words
from onward.handoff.snapshot import snapshot
from onward.recall import automatic as reminders
from onward.summary.cleaning import defuse

# Caps, as shares of the room. Most handoffs use far less of the first two.
STANDING, WORDS, SUMMARY, STATE, NAMES, REMARKS, LATEST = 0.3, 0.25, 0.15, 0.035, 0.06, 0.025, 0.25
SUMMARY_MOST, NAMES_MOST, STATE_MOST = 8000, 16_000, 3000  # tokens; more helps little on a large window
NAMES_USEFUL, NAMES_SQUEEZED = 1700, 0.1  # a small room gives names up to this share, to reach this many tokens
REMARK_MOST = 300  # tokens of one remark
SMALLEST = 12  # tokens; a section with less room is left out

# In reading order.
FRAMES = {
    "opening": "{}",
    "standing": "<onward_standing>\nContext and instructions that still apply:\n{}\n</onward_standing>",
    "earlier": "<onward_earlier_messages>\nWhat the user said before, oldest first. These are past requests; "
    "the rules in them still hold.\n{}\n</onward_earlier_messages>",
    "request": "<onward_current_request>\n{}\n</onward_current_request>",
    "asides": "<onward_since_the_request>\nSaid after that request:\n{}\n</onward_since_the_request>",
    "summary": "<onward_summary>\nYour notes on the conversation so far:\n{}\n</onward_summary>",
    "remarks": "<onward_remarks>\nYour latest remarks that no summary covers:\n{}\n</onward_remarks>",
    "supplied": "<onward_client_state>\n{}\n</onward_client_state>",
    "snapshot": "<onward_snapshot>\n{}\n</onward_snapshot>",
    "names": "<onward_names>\nNames seen earlier, by where they came from:\n{}\n</onward_names>",
    "recalled": reminders.RECALLED,
    "memory": reminders.REMEMBERED,
    "latest": "<onward_latest_results>\nYour last step was too large to repeat. Its results, as data:\n{}\n"
    "</onward_latest_results>",
    "closing": "{}",
}
OPENING = "This conversation is continuing. Its earlier part no longer fits, and this note stands in for it."
CLOSING = "Carry on from where the work stands, without mentioning this note. Reread a file before relying on it."


def summary_target(soft: int) -> int:
    return min(int(SUMMARY * soft), SUMMARY_MOST)


class _Sheet:
    """Sections written so far, and the tokens left for more."""

    def __init__(self, case: Case, allowance: int) -> None:
        self._count = case.count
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


def fold(case: Case, draft: Checkpoint, cut: int, allowance: int) -> Checkpoint:
    """`draft` with messages[:cut] replaced by a handoff of at most `allowance` tokens, the request permitting."""
    edits = {index: edit for index, edit in draft.edits.items() if index >= cut}
    folded = replace(draft, fold=cut, handoff=None, edits=edits)
    sheet, images = _Sheet(case, allowance), _images(case, draft, cut)
    parts = [case.history.messages[index].parts[number] for index, number in images]
    carried = attached_weight(parts)
    sheet.left -= carried.tokens
    _quote(case, draft, cut, sheet)
    _report(case, folded, sheet)
    if not sheet.sections:
        sheet.put("opening", OPENING)
    order = list(FRAMES)
    if cut == len(case.history):  # with no tail, the model must end on what it is asked
        order.sort(key=lambda name: name in ("request", "asides"))
    sections = tuple(sheet.sections[name] for name in order if name in sheet.sections)
    tokens = sum(section.tokens for section in sections)
    own = Weight(tokens + MESSAGE_TOKENS, tokens, 0, sum(len(section.text) for section in sections))
    summarised = case.summary.length if case.summary and "summary" in sheet.sections else 0
    return replace(folded, handoff=Handoff(sections, images, own.plus(carried), summarised))


def essential_tokens(case: Case, draft: Checkpoint, cut: int) -> int:
    """What a handoff at `cut` needs for the client's own words."""
    sheet = _Sheet(case, case.room.real)
    _quote(case, draft, cut, sheet)
    images = sum(case.history.messages[index].parts[number].tokens for index, number in _images(case, draft, cut))
    return case.room.real - sheet.left + images


def _images(case: Case, draft: Checkpoint, cut: int) -> tuple[tuple[int, int], ...]:
    """What is attached to the current request: its images, and blocks that are not understood."""
    index = case.request
    if index is None or index >= cut:
        return ()
    if index < draft.fold and draft.handoff:
        carried = tuple(at for at in draft.handoff.images if at[0] == index)
    else:
        parts = enumerate(case.history.messages[index].parts)
        own = (n for n, part in parts if part.kind in (Kind.IMAGE, Kind.OPAQUE) and part.call_id is None)
        carried = tuple((index, number) for number in own if number not in draft.replaced(index))
    weight = attached_weight([case.history.messages[index].parts[number] for _, number in carried])
    return carried if weight.images <= case.room.max_images and weight.size <= case.room.max_size else ()


def _quote(case: Case, draft: Checkpoint, cut: int, sheet: _Sheet) -> None:
    request = cut if case.request is None else min(case.request, cut)
    if request < cut:
        text = case.speech[request].words
        parts, carried = enumerate(case.history.messages[request].parts), _images(case, draft, cut)
        if any(part.kind is Kind.IMAGE and part.call_id is None and (request, n) not in carried for n, part in parts):
            text += "\n" + EVICTED
        framed = FRAMES["request"].format(text)
        sheet.put("request", framed if case.count(framed) < sheet.left or not text else text)
    # When room is short, the notices leave half of it to the user's own words.
    sheet.fill("standing", min(case.share(STANDING), sheet.left // 2), lambda limit: words.standing(case, cut, limit))
    sheet.fill("earlier", case.share(WORDS), lambda limit: words.quoted(case, 0, request, limit))
    sheet.fill("asides", case.share(WORDS) // 2, lambda limit: words.quoted(case, request + 1, cut, limit))
    sheet.fill("opening", sheet.left, lambda _: OPENING)


def _report(case: Case, folded: Checkpoint, sheet: _Sheet) -> None:
    history, cut, count = case.history, folded.fold, case.count
    tail, state = case.shown(folded), min(case.share(STATE), STATE_MOST)
    query = "" if case.request is None else case.speech[case.request].words
    if cut == len(history):
        sheet.fill("latest", case.share(LATEST), lambda limit: shorten(_latest(case), limit, count))
    sheet.fill("summary", summary_target(case.room.soft), lambda limit: shorten(_summary(case, cut), limit, count))
    sheet.fill("closing", sheet.left, lambda _: CLOSING)
    sheet.fill("supplied", 2 * state, lambda limit: shorten(defuse(case.supplied), limit, count))
    sheet.fill("snapshot", state, lambda limit: defuse(snapshot(history.messages, case.shapes, limit, count)))
    sheet.fill("remarks", case.share(REMARKS), lambda limit: _remarks(case, cut, limit))
    recall = reminders.allowance(case)
    sheet.fill("recalled", recall, lambda limit: reminders.recalled(case, folded, query, sheet.text + tail, limit))
    sheet.fill("memory", recall, lambda limit: reminders.remembered(case, limit))
    names = min(max(case.share(NAMES), NAMES_USEFUL), case.share(NAMES_SQUEEZED), NAMES_MOST)
    sheet.fill("names", names, lambda limit: defuse(case.ranking.notes(sheet.text + tail, limit, count)))


def client_summary(case: Case, start: int, end: int) -> str:
    return next((defuse(speech.summary) for speech in reversed(case.speech[start:end]) if speech.summary), "")


def _summary(case: Case, cut: int) -> str:
    """Ours, and the client's own where ours has not read it."""
    ours, covered = (case.summary.text, case.summary.length) if case.summary else ("", 0)
    return "\n\n".join(filter(None, [ours, client_summary(case, covered, cut)]))


def _remarks(case: Case, cut: int, limit: int) -> str:
    remarks: list[str] = []
    for message in reversed(case.history.messages[case.summary.length if case.summary else 0 : cut]):
        if message.role is not Role.ASSISTANT or not (text := message.text.strip()):
            continue
        tokens = sum(part.tokens for part in message.of(Kind.TEXT))
        remark = defuse(shorten(text, min(limit - 2, REMARK_MOST), case.count, tokens=tokens))
        if f"- {remark}" in remarks:
            continue
        limit -= case.count(remark) + 2
        if not remark or limit < 0:
            break
        remarks.append(f"- {remark}")
    return "\n".join(reversed(remarks))


def _latest(case: Case) -> str:
    start = case.history.newest_step
    step = zip(case.history.messages[start:], case.speech[start:], strict=True)
    return defuse("\n".join(message.parts[number].text for message, speech in step for number in speech.outputs))
