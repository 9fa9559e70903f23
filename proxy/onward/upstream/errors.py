"""Classifying a provider's error by its wording.

Providers agree on neither status nor envelope, and reword often, so no provider's sentence is matched as such. Instead
`error_text` reduces the body to plain words, and `error_numbers` gives each number a role. The kind of error then
follows from the ideas that are present, and from whether the numbers add up to an overflow.

A false overflow costs a session its detail and teaches a wrong window, so look-alikes are ruled out first.

To teach Onward a new wording, add it to `tests/upstream/test_errors.py`. Then extend the glossary in `error_text` if it
is a new spelling of a known idea, or the patterns below if it is not.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum

from onward.upstream.attachment_errors import AttachmentComplaint, read_attachment_complaint
from onward.upstream.error_numbers import INPUT_WORDS, WINDOW_WORDS, NumberRole, StatedNumber, find_numbers
from onward.upstream.error_text import MAX_RAW_CHARACTERS, decode_error_body, extract_message, normalise_error_text


class ErrorKind(StrEnum):
    """Why a provider refused a request. The values are stored as the outcomes of calls."""

    CONTEXT = "context"  # The prompt does not fit the window.
    PAYLOAD = "payload"  # The request has too many bytes or attachments.
    OUTPUT_LIMIT = "output_limit"  # The output cap is too large.
    RATE_LIMIT = "rate_limit"  # Waiting briefly will help.
    QUOTA = "quota"  # Credit or a long-term allowance has run out.
    AUTH = "auth"
    TRANSIENT = "transient"  # The server failed, and may succeed next time.
    OTHER = "other"


SIZE_ERRORS = (ErrorKind.CONTEXT, ErrorKind.PAYLOAD, ErrorKind.OUTPUT_LIMIT)


@dataclass(frozen=True)
class MediaLimit:
    """What an error says about a limit on the number of images, documents or other attachments.

    Attributes:
        maximum: The limit, or None if the error states no number.
        covers_all_images: False for a limit on one message, or on another kind of attachment.
        counts_pages: Whether the pages of documents were counted too, so that one attachment may count many times.
    """

    maximum: int | None = None
    covers_all_images: bool = True
    counts_pages: bool = False


@dataclass(frozen=True)
class ProviderError:
    """The meaning of an error that a provider replied with. This is a value, and is never raised.

    Attributes:
        kind: Why the request was refused.
        limit: The stated window or input limit in tokens. It is never a limit on output alone.
        input_only: Whether the wording puts `limit` on the prompt alone.
        prompt_tokens: The stated size of the prompt.
        lower_bound: Whether the prompt is only said to be at least that large.
        completion_tokens: The stated output cap of the request.
        byte_limit: The stated limit on the size of the whole request.
        media_limit: The limit on attachments, if the request held too many.
        retry_after: The seconds that the body of a rate limit asks the caller to wait.
        about_stream_options: Whether the error is about the `stream_options` field, which Onward may have added.
        attachment: What the error says against an attachment, other than that there are too many.
        message: The provider's own words, which may quote the request or a key.
    """

    kind: ErrorKind
    limit: int | None = None
    input_only: bool = False
    prompt_tokens: int | None = None
    lower_bound: bool = False
    completion_tokens: int | None = None
    byte_limit: int | None = None
    media_limit: MediaLimit | None = None
    retry_after: float = 0.0
    about_stream_options: bool = False
    attachment: AttachmentComplaint | None = field(default=None, compare=False)
    message: str = field(default="", compare=False)


MIN_LIMIT_TOKENS = 64  # A smaller limit counts something else.
MIN_LIMIT_BYTES = 1000  # The same holds for a limit on a request's size.
MAX_ERROR_CODE = 9999  # A bare number in brackets may be an error code if it is no larger than this.
WINDOW_MULTIPLE = 8  # A window that small is a multiple of this, whereas most error codes are not.

# How many characters beside a number are searched for the words that label it.
_PART_LABEL_CHARACTERS = 12
_WINDOW_LABEL_CHARACTERS = 20
_NEARBY_CHARACTERS_BEFORE = 60
_NEARBY_CHARACTERS_AFTER = 30

# Bedrock answers 424 when the model fails while it is running. Every status from 500 up is transient too, but for 501.
_TRANSIENT_CLIENT_STATUSES = (408, 424, 425)
# With these statuses the fault is the request's, even if the text says to try again.
_PERMANENT_STATUSES = (400, 404, 422)


def _all_in_one_sentence(*ideas: str) -> re.Pattern[str]:
    """Compile a pattern for a line of the normalised text that holds all of the ideas, in any order."""
    return re.compile("^" + "".join(f"(?=.*(?:{idea}))" for idea in ideas), re.MULTILINE)


# Too many tokens or bytes

_EXCESS_WORDS = (
    r"exceed|overflow|surpass|too (long|large|big|many|much|high)|(long|larg|great|bigg|high)er than|more than|>"
    r"|\b(beyond|above|over|past|full|reached|out of|not enough|exhausted|at most|up to|at max)\b|(not|n t) fit"
    r"|(less|fewer|shorter) than|<=|\brange\b|\bbetween\b|\b(reduce|shorten)\b"
)
_WINDOW_FULL = _all_in_one_sentence(
    r"\bcontext (length|window|size|limit)|(model|model s|maximum|the) context\b", _EXCESS_WORDS
)
# These are error codes for a full window. vLLM's "at least 1, got -N" is the output space that was left.
_WINDOW_FULL_CODE = re.compile(
    r"context (\w+ )?(exceeded|overflow|too l|is full)|out of context|at least 1, got -(?!1\b)"
)
_INPUT_BLAMED = _all_in_one_sentence(INPUT_WORDS, _EXCESS_WORDS)
_INPUT_TOO_LONG = _all_in_one_sentence(
    rf"{INPUT_WORDS}|{WINDOW_WORDS}",
    _EXCESS_WORDS,
    r"token|length|too long|(input|prompt|history|conversation) (is )?too large|shorten",
)
_TOO_MANY_TOKENS = _all_in_one_sentence(
    r"\btokens?\b", r"exceed|too (many|long|large)|more than|limit reached|over the"
)
_CAP_TOO_LARGE = _all_in_one_sentence(r"CAP|(output|completion) token", rf"{_EXCESS_WORDS}|maximum|limit")
_TOO_MANY_BYTES = _all_in_one_sentence(
    r"\b(bytes?|[kmg]i?b|characters|chars|pixels|images?|payload|entity|body|content.length)\b|(message|request) size"
    r"|string (value )?length|request (is )?too large",
    r"exceed|too (long|large|big|many)|(larg|long|great|bigg)er than|more than|at most|over the|maximum (of )?\d",
)
# A string of six digits' length is a message, whereas a short one is a name or an id.
_HUGE_STRING = re.compile(r"string too long\D{0,60}\d{6}")
# Bedrock limits some models' text by its bytes or characters. Only less text helps, as with a full window.
_TOO_MUCH_TEXT = re.compile(r"too many (total )?text bytes|\b(prompt|input ?text)\W+expected max ?length")
_MENTIONS_TOKENS = re.compile(r"\btokens\b")
# These words show that a byte limit is on one part of the request, and not on the whole.
_LIMIT_ON_ONE_PART = re.compile(r"image|string|file|field|pixel")
# These complaints use the words of an overflow, but are about something that no compaction would change.
_NOT_ABOUT_SIZE = re.compile(
    r"content (filter|policy|management)|moderation|model not found|tool use failed|budget tokens|array too long"
    r"|(string|array) (above max|too long)|\b(name|id|description|stop|key|schema|url) (is )?(too long|exceeds|length)"
    r"|too many (tools|functions|messages)|(unsupported|unknown|unrecognized) (parameter|field|argument)"
    r"|array length|logit bias|\bids? must|too (small|short|few)|the minimum|out of memory|overloaded|\bqueue"
    r"|non.?empty|not be empty|length (must|should) be (greater|larger|more) than"
)
_AT_LEAST = re.compile(r"(at least|more than|over) $")

# Rate limits, quotas, credentials and server failures

_PER_PERIOD = re.compile(r"(per|/|each|every) ?(\d+ )?(sec|min|hour|day|week|month)|\b[io]?[tr]p[mhd]\b|daily|hourly")
_RATE_LIMIT = re.compile(
    r"rate.?limit|throttl|too many (concurrent )?requests|slow down|concurrency|please wait before"
    r"|resource has been exhausted"
)
# OpenAI says this of an account without credit. Gemini says it of every quota, including those that refill each minute.
_CURRENT_QUOTA = re.compile(r"current quota")
_SHORT_PERIOD = re.compile(r"per ?(sec|min)")
# Gemini suggests a short wait for these quotas too, to no avail.
_LASTING_QUOTA = re.compile(r"per ?day|daily|limit: 0\b")
# This is matched against the raw body, and finds Google's `RetryInfo` as well as a wait in words.
_RETRY_DELAY = re.compile(
    rb"""(?:retry_?delay[\\"':\s]{1,12}|(?:retry|try again) (?:in|after) )(\d{1,6}(?:\.\d{1,12})?) ?(ms|s)""",
    re.IGNORECASE,
)
_NO_FUNDS = re.compile(
    r"insufficient (quota|balance|credit|fund)|(more|out of|no|enough) credits|credit balance"
    r"|(spend\w*|usage|billing|hard) limit|monthly|budget (has been )?exceeded|payment required|can only afford"
)
_QUOTA = re.compile(r"quota|billing|allowance")
_AUTH = re.compile(
    r"authenticat|unauthori[sz]ed|permission (denied|error)|access denied|(invalid|incorrect|missing).{0,9}api.key"
    r"|api.key.{0,9}(invalid|not valid|expired)|token.{0,9}expired|expired token|(access|bearer|auth) token"
)
_TRANSIENT = re.compile(
    r"overload|unavailable|time.?out|timed out|(server|internal) error|try again later|temporar|loading model"
    r"|bad gateway|connection (reset|error|refused|closed)|at capacity|\bapi error"
    r"|internal ?(server|failure)|model ?(stream ?error|error ?exception|not ?ready)|(retry|try) your request"
)
_STATED_STATUS = re.compile(r"^(?:http )?(?:status )?(?:code|status): ([45]\d\d)$", re.MULTILINE)
_STREAM_OPTIONS = re.compile(r"stream ?options|include ?usage")

# Too many attachments

_IMAGE_WORDS = r"(images?|pictures?|photos?|screenshots?|media|attachments?|data.ur[il]s?)\b"
_MEDIA_WORDS = rf"({_IMAGE_WORDS}|(documents?|pdfs?|pages?|videos?|audios?)\b)"
_AT_MOST_WORDS = r">|<=|\b(at most|up to|more than|max\w*|limit\w*|exceed\w*|only|supports?|accepts?|allow\w*)\b"
_TOO_MUCH_MEDIA = re.compile(
    rf"too (many|much) (\w+ ){{0,2}}{_MEDIA_WORDS}(?! requests)|{_MEDIA_WORDS} (count )?too many"
)
_MEDIA_COUNT_LIMITED = _all_in_one_sentence(
    rf"(number|count|amount) of (\w+ )?{_MEDIA_WORDS}|{_MEDIA_WORDS} (count|number|limit|per)\b"
    rf"|max\w* (allowed )?images|(?<![\w.])\d+ ((input|inline|total|pdf|document) )?{_MEDIA_WORDS}",
    _AT_MOST_WORDS,
)
_MENTIONS_LIMIT = re.compile(r"too (many|much)|exceed|\b(at most|more than|max|limit)")
# A sentence with one of these units is about the size of attachments, and not about their number.
_MEDIA_SIZE = re.compile(r"\btokens?\b|\bbytes?\b|\d ?[kmg]i?b\b|pixel|\dpx|dimension|resolution|\bseconds?\b")
_MEDIA_MAXIMUM = re.compile(
    rf"(?:{_AT_MOST_WORDS})(?:(?!\b(?:by|got|has|contains|received|found|sent|code|status)\b)[^\d\n]){{0,60}}"
    r"(?<![\w.\[])(?P<after_cue>\d{1,6})\b"
    r"|\b(?P<before_cue>\d{1,6})(?: images?)? (?:(?:is|are) )?(?:max|maximum|allowed|limit)\b(?![^\n,]*\d)"
)
_ONE_IMAGE = re.compile(r"\b(?<!least )(one|a single) (?=image)")
_PER_MESSAGE = re.compile(r"(per|each|one|a|single) (user )?(message|turn)\b")
_PAGES_COUNTED = re.compile(r"\b[1-9]\d* (\w+ )?pages|documents: \d+ \+ [1-9]")
_PAGE_COUNT = re.compile(r"\b(\d{1,6}) (?:\w+ )?pages")
_MENTIONS_PAGES = re.compile(r"\bpages?\b")
_MENTIONS_WHOLE_PROMPT = re.compile(r"\b(context|prompt|total|text|input token)")


def classify_error(status: int, body: bytes) -> ProviderError:
    """Read an error reply's body, or the data of an error event in a stream (with status 200). This never raises."""
    body_text = decode_error_body(body)
    text = normalise_error_text(body_text)
    message = extract_message(body_text)
    error = _classify_text(status, text, _read_retry_delay(body))
    attachment = None
    if _may_refuse_attachment(status, text, error):
        attachment = read_attachment_complaint(text, message, is_server_error=error.kind is ErrorKind.TRANSIENT)
    return replace(error, attachment=attachment, message=message)


def _may_refuse_attachment(status: int, text: str, error: ProviderError) -> bool:
    """Return whether an error of this kind can be about one attachment, and not about the request as a whole."""
    if limit := error.media_limit:
        pages = max(map(int, _PAGE_COUNT.findall(text)), default=0)
        is_limit_on_pages = not limit.covers_all_images and _MENTIONS_PAGES.search(text)
        return bool(is_limit_on_pages) or pages > (limit.maximum or pages)
    match error.kind:
        case ErrorKind.CONTEXT:
            return not _MENTIONS_WHOLE_PROMPT.search(text)
        case ErrorKind.AUTH:  # Gemini says this of an uploaded file that has expired.
            return status != 401 and "access the file" in text
        case ErrorKind.TRANSIENT:  # Local servers answer with a 500 when they cannot take an image.
            return status == 500
    return error.kind in (ErrorKind.PAYLOAD, ErrorKind.OTHER)


def _classify_text(status: int, text: str, retry_after: float) -> ProviderError:
    """Decide the kind of an error, and attach the figures that belong to that kind."""
    if status < 400 and (stated_status := _STATED_STATUS.search(text)):
        status = int(stated_status[1])
    if _TOO_MUCH_TEXT.search(text):  # Its figures are not tokens, and so say nothing of the window.
        return ProviderError(ErrorKind.CONTEXT)
    numbers = list(find_numbers(text))
    token_error = _read_as_token_error(text, numbers)
    media_limit = _read_media_limit(text)
    kind = _decide_kind(status, text, token_error, has_media_limit=media_limit is not None, names_wait=retry_after > 0)
    if kind is ErrorKind.PAYLOAD and media_limit:
        return ProviderError(kind, media_limit=media_limit)
    if kind is ErrorKind.PAYLOAD:
        return ProviderError(kind, byte_limit=_read_byte_limit(text, numbers))
    if kind is ErrorKind.RATE_LIMIT:
        return ProviderError(kind, retry_after=retry_after)
    if kind is token_error.kind:
        return token_error
    return ProviderError(kind, about_stream_options=bool(_STREAM_OPTIONS.search(text)))


def _decide_kind(
    status: int, text: str, token_error: ProviderError, *, has_media_limit: bool, names_wait: bool
) -> ErrorKind:
    """Go through the evidence from the strongest to the weakest. `token_error` applies if tokens are at fault."""
    if status == 401:
        return ErrorKind.AUTH
    says_window_full = bool(_WINDOW_FULL.search(text) or _WINDOW_FULL_CODE.search(text))
    # Gateways wrap an overflow in any status, and list it among the failures of their other routes.
    is_proven_overflow = says_window_full and _exceeds_limit(token_error) and token_error.prompt_tokens
    if is_proven_overflow and not _PER_PERIOD.search(text):
        return token_error.kind
    if kind := _find_allowance_kind(status, text, says_window_full=says_window_full, names_wait=names_wait):
        return kind
    if has_media_limit and not (says_window_full and _MENTIONS_TOKENS.search(text)):
        return ErrorKind.PAYLOAD
    if kind := _find_size_kind(status, text, token_error, says_window_full=says_window_full):
        return kind
    return _kind_by_status(status, text)


def _find_allowance_kind(status: int, text: str, *, says_window_full: bool, names_wait: bool) -> ErrorKind | None:
    """Recognise a quota or a rate limit. These speak of too many tokens, just as an overflow does."""
    refills_soon = (names_wait or _SHORT_PERIOD.search(text)) and not _LASTING_QUOTA.search(text)
    mentions_quota = _QUOTA.search(text)
    if status == 402 or _NO_FUNDS.search(text):
        return ErrorKind.QUOTA
    if _CURRENT_QUOTA.search(text) and not refills_soon:
        return ErrorKind.QUOTA
    if _PER_PERIOD.search(text) or _RATE_LIMIT.search(text) or (mentions_quota and refills_soon):
        return ErrorKind.RATE_LIMIT
    if says_window_full:
        return None
    if mentions_quota:
        return ErrorKind.QUOTA
    if status == 429:
        return ErrorKind.RATE_LIMIT
    return None


def _find_size_kind(status: int, text: str, token_error: ProviderError, *, says_window_full: bool) -> ErrorKind | None:
    """Recognise a complaint about too many tokens or too many bytes."""
    if _NOT_ABOUT_SIZE.search(text):
        return ErrorKind.PAYLOAD if _HUGE_STRING.search(text) else None
    if token_error.kind is ErrorKind.OUTPUT_LIMIT or says_window_full:
        return token_error.kind
    if _exceeds_limit(token_error) and re.search(rf"token|{WINDOW_WORDS}", text):
        return token_error.kind
    if _HUGE_STRING.search(text) or (_TOO_MANY_BYTES.search(text) and not _MENTIONS_TOKENS.search(text)):
        return ErrorKind.PAYLOAD
    # The remaining signs are weak: an access token, too, can "exceed its lifetime".
    if status == 403 and _AUTH.search(text):
        return None
    if (
        _INPUT_TOO_LONG.search(text)
        or _TOO_MANY_TOKENS.search(text)
        or (token_error.limit and "maximum context" in text)
    ):
        return token_error.kind
    return None


def _kind_by_status(status: int, text: str) -> ErrorKind:
    """Classify an error whose words show no limit of any kind."""
    if status == 413:
        return ErrorKind.PAYLOAD
    if status == 403 or (status < 500 and _AUTH.search(text)):
        return ErrorKind.AUTH
    if status in _TRANSIENT_CLIENT_STATUSES or (status >= 500 and status != 501):
        return ErrorKind.TRANSIENT
    if status not in _PERMANENT_STATUSES and _TRANSIENT.search(text):
        return ErrorKind.TRANSIENT
    return ErrorKind.OTHER


def _exceeds_limit(error: ProviderError) -> bool:
    """Return whether the stated prompt and cap add up to the stated limit, or more."""
    requested = (error.prompt_tokens or 0) + (error.completion_tokens or 0)
    return error.limit is not None and requested >= error.limit


def _read_as_token_error(text: str, numbers: list[StatedNumber]) -> ProviderError:
    """Return what the error would mean, supposing that it is about tokens."""
    limit = next(filter(_is_token_limit, numbers), None)
    completion = _first_with_role(numbers, NumberRole.COMPLETION)
    completion_tokens = completion.value if completion else None
    prompt = _first_with_role(numbers, NumberRole.PROMPT_PART, NumberRole.PROMPT, NumberRole.TOTAL)
    prompt_tokens = _count_prompt_tokens(prompt, numbers, completion_tokens) if prompt else None

    cap_fills_window = limit is not None and (completion_tokens or 0) >= limit.value > (prompt_tokens or 0)
    compares_with_window = limit is not None and _is_called_window(limit) and (completion_tokens or prompt_tokens)
    if _CAP_TOO_LARGE.search(text) and not compares_with_window:
        only_cap_is_stated = cap_fills_window and not prompt_tokens
        if only_cap_is_stated or not _blames_input(text, prompt_tokens):
            return ProviderError(ErrorKind.OUTPUT_LIMIT)  # Its limit is on output, and says nothing of the window.
    return ProviderError(
        ErrorKind.OUTPUT_LIMIT if cap_fills_window else ErrorKind.CONTEXT,
        limit=limit.value if limit else None,
        input_only=limit is not None and completion is None and _is_input_limit(limit),
        prompt_tokens=prompt_tokens,
        lower_bound=bool(prompt and _AT_LEAST.search(prompt.before)),
        completion_tokens=completion_tokens,
    )


def _first_with_role(numbers: list[StatedNumber], *roles: NumberRole) -> StatedNumber | None:
    """Return the first number with the first of `roles` that any number has."""
    for role in roles:
        for number in numbers:
            if number.role is role:
                return number
    return None


def _count_prompt_tokens(
    stated: StatedNumber, numbers: list[StatedNumber], completion_tokens: int | None
) -> int | None:
    """Work out the prompt's size from a number that states the prompt, one part of it, or the total."""
    if stated.role is NumberRole.TOTAL:
        return max(stated.value - (completion_tokens or 0), 0) or None
    if stated.role is NumberRole.PROMPT_PART:
        # A part may be stated twice, and the first words after it tell whether it is the same one.
        parts = {
            (number.after[:_PART_LABEL_CHARACTERS], number.value)
            for number in numbers
            if number.role is NumberRole.PROMPT_PART and number.sentence == stated.sentence
        }
        return sum(value for _, value in parts)
    return stated.value


def _blames_input(text: str, prompt_tokens: int | None) -> bool:
    if _INPUT_BLAMED.search(text) or _WINDOW_FULL_CODE.search(text):
        return True
    return bool(prompt_tokens and re.search(INPUT_WORDS, text))


def _is_token_limit(number: StatedNumber) -> bool:
    """Return whether a number is a plausible limit on tokens. In "exceeds limit (2013)", it is an error code."""
    if number.role is not NumberRole.LIMIT or number.value < MIN_LIMIT_TOKENS:
        return False
    is_bare = number.before.endswith("(") and number.after.strip() == ")" and "token" not in number.sentence
    return not (is_bare and number.value <= MAX_ERROR_CODE and number.value % WINDOW_MULTIPLE)


def _is_called_window(limit: StatedNumber) -> bool:
    """Return whether the words around a limit call it the context window."""
    return bool(re.search(WINDOW_WORDS, limit.before + limit.after[:_WINDOW_LABEL_CHARACTERS]))


def _is_input_limit(limit: StatedNumber) -> bool:
    """Return whether a limit is said to be on the input, and not on the input and the output together."""
    nearby = limit.before[-_NEARBY_CHARACTERS_BEFORE:] + limit.after[:_NEARBY_CHARACTERS_AFTER]
    if re.search(rf"{WINDOW_WORDS}|total", nearby) or "CAP" in limit.sentence:
        return False
    return bool(re.search(r"\b(inputs?|prompt)\b", limit.sentence))


def _read_byte_limit(text: str, numbers: list[StatedNumber]) -> int | None:
    """Return the stated limit on the size of the whole request, if there is one."""
    if _LIMIT_ON_ONE_PART.search(text):
        return None
    for number in numbers:
        if number.role in (NumberRole.BYTE_LIMIT, NumberRole.LIMIT) and number.value >= MIN_LIMIT_BYTES:
            return number.value
    return None


def _read_media_limit(text: str) -> MediaLimit | None:
    """Read a complaint about the number of attachments. Return None for any other, such as one about their size."""
    text = _ONE_IMAGE.sub("1 ", text)
    sentences = [sentence for sentence in text.split("\n") if not _MEDIA_SIZE.search(sentence)]
    complaint = "\n".join(
        sentence for sentence in sentences if _TOO_MUCH_MEDIA.search(sentence) or _MEDIA_COUNT_LIMITED.search(sentence)
    )
    if not complaint:
        return None
    # The number may stand in a sentence of its own: "Too many images. Max is 10."
    maxima = [
        int(match["after_cue"] or match["before_cue"])
        for sentence in sentences
        for match in _MEDIA_MAXIMUM.finditer(sentence)
    ]
    # An example is "Gemma 3 images are only supported in ...".
    if not maxima and not _MENTIONS_LIMIT.search(complaint):
        return None
    return MediaLimit(
        maximum=min(maxima, default=None),
        covers_all_images=bool(re.search(_IMAGE_WORDS, complaint)) and not _PER_MESSAGE.search(complaint),
        counts_pages=bool(_PAGES_COUNTED.search(complaint)),
    )


def _read_retry_delay(body: bytes) -> float:
    """Return the longest wait that the body asks for, in seconds."""
    longest = 0.0
    for amount, unit in _RETRY_DELAY.findall(body[:MAX_RAW_CHARACTERS]):
        seconds = float(amount) / 1000 if unit.lower() == b"ms" else float(amount)
        longest = max(longest, seconds)
    return longest
