"""Recognising an error that refuses an attachment, and reading what it says about which one.

Such an error has a sentence that names a kind of attachment and finds fault with it. Tools are often named after files
and images too, so a sentence about a tool or another parameter does not count.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from onward.history.message import AttachmentKind


@dataclass(frozen=True, slots=True)
class AttachmentComplaint:
    """What an error says about the attachment that it refuses.

    Attributes:
        kinds: The kinds of attachment that it may mean. If it names none, this has them all.
        position: The numbers of the message, and then of any blocks, in the path that it gives.
        names: The addresses, file ids, file names and media type that it quotes.
        may_blame_accepted: Whether it may mean an attachment that was accepted before, as when a link has expired
            or a total is too high.
        is_about_pages: Whether there are too many pages, in one document or in all together.
        is_about_bytes: Whether the attachment has too many bytes.
        max_bytes: The stated limit on those bytes, or None.
    """

    kinds: frozenset[AttachmentKind] = frozenset(AttachmentKind)
    position: tuple[int, ...] = ()
    names: frozenset[str] = frozenset()
    may_blame_accepted: bool = False
    is_about_pages: bool = False
    is_about_bytes: bool = False
    max_bytes: int | None = None


_DOCUMENT_KINDS = (AttachmentKind.PDF, AttachmentKind.DOCUMENT, AttachmentKind.SEARCH_RESULT)
_KINDS_BY_WORD = {
    re.compile(r"\b(images?|pictures?|photos?|screenshots?|vision)\b"): (AttachmentKind.IMAGE,),
    re.compile(r"\b(pdfs?|pages)\b"): (AttachmentKind.PDF,),
    re.compile(r"\bdocuments?\b"): _DOCUMENT_KINDS,
    re.compile(r"\baudios?\b"): (AttachmentKind.AUDIO,),
    re.compile(r"\bvideos?\b"): (AttachmentKind.VIDEO,),
}
_ANY_KIND = re.compile(
    r"\b(files?|attachments?|media|mime ?type|base ?64|inline data|multi-?modal|download\w*)\b|fetch .{0,30}\bur[il]\b"
)
# A server that fails speaks of its own files and pages of memory, so there it takes one of these words.
_PLAINLY_MEDIA = re.compile(r"\b(images?|pdfs?|audios?|videos?|vision|multi-?modal)\b")
_ACCESS_WORDS = r"download|\bfetch|retriev|expired|not (be )?found|not exist|no longer|\baccess|active state"
_FAULT_WORDS = (
    r"invalid|\bunsupported|(not|n t) (\w+ ){0,3}(valid|support|allowed|accept|match|enabled|recogni)|unknown variant"
    r"|only (\w+ )?(supported|allowed)|corrupt|malformed|badly formatted|truncated|password|encrypted|no pages|empty"
    r"|exceed|too (long|large|big|small|many|much)|(larg|long|great|small)er than|more than|maximum|at most|limit"
    r"|must (be|have)|no endpoints|unknown format|missing data|格式|解析"
)
# A busy server says these too, so they count only where the status blames the request.
_FAILURE_WORDS = rf"(could|can) ?(not|n t)|unable|fail|\berror (while|processing|parsing|reading)|{_ACCESS_WORDS}"
_FAULT = re.compile(_FAULT_WORDS)
_FAILURE = re.compile(_FAILURE_WORDS)
_ACCESS_OR_TOTAL = re.compile(rf"{_ACCESS_WORDS}|too much media|\btotal\b")
_OTHER_SUBJECT = re.compile(
    r"schema|\btools\b|(?<!role )\btool (?!result|message|output|response|role)\w"
    r"|\bfunction\b(?! (response|call output))|parameter|citation|unsupported media type\W*$"
    r"|cache control|api.key|vector store|traceback|signature|text content|model \S+ (does not exist|(is )?not found)"
    # These are about the model, what it is to produce, or the provider's manual.
    r"|deprecated|for api version|no endpoints found for|\bload(ing)? (the )?model|model (file|weights)"
    r"|(?<=\w )vision (preview|instruct|latest)|\b(audio|image|video|modal) (output|generation|voice)"
    r"|(response|output) (modalit|mime|format)|generation config|api document|only \W?application/json"
)
# What follows these words lists what the provider would have accepted.
_ACCEPTED_LIST = re.compile(
    r"\b(expected|(?<!least )one of|(supported|allowed|valid) (\w+ )?(values|types|formats))\b.*"
)
_BYTES = re.compile(r"\b(\d+(?:\.\d+)?) ?(bytes|[kmg])(?:i?b)?\b")
_BYTES_PER_UNIT = {"bytes": 1, "k": 10**3, "m": 10**6, "g": 10**9}

# These are matched against the provider's own spelling.
_PATH = re.compile(r"\b(?:messages|input|contents)((?:\.?\[\d{1,6}\]|\.\d{1,6}\b|\.[A-Za-z_]{1,40}){1,12})")
_NAME = re.compile(
    r"\b(?:https?|gs|s3)://[^\s\"'<>]*[^\s\"'<>.,;:)]|\bfile[-_](?=[a-z]*[A-Z\d])\w{6,}|(?<=File )(?=[a-z]*\d)\w{6,}"
    r"|\b[\w-]{1,100}\.(?:pdf|png|jpe?g|gif|webp|docx?|xlsx?|csv|txt|mp[34]|wav)(?![\w.])"
)
_MEDIA_TYPE = re.compile(r"\b(?:image|audio|video|application|text)/[\w.+-]*\w")


def read_attachment_complaint(text: str, message: str, *, is_server_error: bool) -> AttachmentComplaint | None:
    """Return what an error says against an attachment, or None if it is about something else.

    `text` is the error as `normalise_error_text` gives it, and `message` is the provider's own sentence.
    """
    sentences = [_ACCEPTED_LIST.sub("", sentence) for sentence in text.split("\n")]
    complaint = "\n".join(sentence for sentence in sentences if _is_complaint(sentence, is_server_error))
    if not complaint:
        return None
    kinds = {kind for word, named in _KINDS_BY_WORD.items() if word.search(complaint) for kind in named}
    path = _PATH.search(message)
    names = _NAME.findall(message)
    media_types = _MEDIA_TYPE.findall(_ACCEPTED_LIST.sub("", message.lower()))
    sizes = [int(float(amount) * _BYTES_PER_UNIT[unit]) for amount, unit in _BYTES.findall(complaint)]
    return AttachmentComplaint(
        # A file of an unknown type may be of any kind.
        kinds=frozenset({*kinds, AttachmentKind.FILE} if kinds else AttachmentKind),
        position=tuple(map(int, re.findall(r"(?<=[.\[])\d+", path[1]))) if path else (),
        names=frozenset(names or media_types[:1]),
        may_blame_accepted=bool(_ACCESS_OR_TOTAL.search(complaint)),
        is_about_pages=bool(re.search(r"\d.* pages?\b|\bpages?\b.*\d", complaint)),
        is_about_bytes=bool(sizes) or bool(re.search("too (large|big)", complaint)),
        max_bytes=min(sizes, default=None),
    )


def _is_complaint(sentence: str, is_server_error: bool) -> bool:
    names_attachment = _ANY_KIND.search(sentence) or any(word.search(sentence) for word in _KINDS_BY_WORD)
    if not names_attachment or _OTHER_SUBJECT.search(sentence):
        return False
    if is_server_error:
        return bool(_FAULT.search(sentence) and _PLAINLY_MEDIA.search(sentence))
    return bool(_FAULT.search(sentence) or _FAILURE.search(sentence))
