"""What an upstream's refusal means, read from its wording.

Providers agree on neither status nor envelope, and reword often, so no provider's sentence is matched. A reply
is reduced to plain words: envelopes are opened, echoes of the request are removed, and a glossary gives each
idea one spelling. Every number then takes a role from the words around it. The kind follows from the ideas
present, and from whether the numbers add up to an overflow.

A false overflow costs a conversation its detail and teaches a wrong window, so look-alikes are ruled out first.
"""

import html
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum

import orjson


class ErrorKind(StrEnum):
    CONTEXT = "context"
    PAYLOAD = "payload"
    OUTPUT_LIMIT = "output_limit"
    RATE_LIMIT = "rate_limit"
    QUOTA = "quota"
    AUTH = "auth"
    TRANSIENT = "transient"
    OTHER = "other"


SIZE_ERRORS = (ErrorKind.CONTEXT, ErrorKind.PAYLOAD, ErrorKind.OUTPUT_LIMIT)


@dataclass(frozen=True)
class MediaLimit:
    """What an error says about a limit on the number of images, documents or other attachments."""

    maximum: int | None = None  # None if the error states no number
    covers_all_images: bool = True  # False for a limit on one message, or on another kind of attachment
    counts_pages: bool = False  # the pages of documents were counted too, so one attachment may count many times


@dataclass(frozen=True)
class ProviderError:
    kind: ErrorKind
    limit: int | None = None  # the stated window or input limit, in tokens; never a limit on output alone
    input_only: bool = False  # the wording puts the limit on the prompt alone
    prompt_tokens: int | None = None
    lower_bound: bool = False  # the prompt is "at least" that large
    completion_tokens: int | None = None
    byte_limit: int | None = None  # only a limit on the whole request
    media_limit: MediaLimit | None = None  # set if the request holds too many attachments
    retry_after: float = 0.0  # seconds that the body of a rate limit asks the caller to wait
    about_stream_options: bool = False
    message: str = field(default="", compare=False)  # the provider's own words, which may quote the request or a key


_MAX_JSON_BYTES = 4 << 20  # a failed response repeats the request's instructions and tools around its error
_MAX_RAW_CHARS = 64_000  # an error page can open with this much style sheet
_MAX_VALUES = 500
_MAX_TEXT_CHARS = 8_000
_MAX_MESSAGE_CHARS = 1_000
_MIN_LIMIT_TOKENS = 64  # anything smaller counts something else

_MESSAGE_KEYS = ("error", "response", "message", "detail", "msg")
# Where an error quotes the request or the model. Those words are not the provider's.
_ECHO_KEYS = re.compile(
    r"(flagged_|original_)?(inputs?|prompt|messages|request(_?body)?)|content|text|delta|system|instructions|output"
    r"|tools|arguments|failed_generation|value|received|echo"
)
_ECHO = re.compile(
    r"""["'](input|messages|content|failed_generation)\\?["']: ?\\?["'\[{].*|input_value=.*|(?<=policy: ).*"""
    r"""|\b(value|content|input|prompt|text|got|received|near|role|arguments?|flagged|in message|unknown \w+)"""
    r"""( was| is)?[:= ]{1,3}["'“`](?=[^"'”`\n]{0,40} ).*?(["'”`](?!\w)|$)""",
    re.IGNORECASE | re.MULTILINE,
)
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|\Z)|</?[a-z!][^<>]{0,300}>|https?://[^\s\"']+", re.I | re.S)

# In order. `CAP` stands for any name of the output cap.
_SPELLINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"(?<![a-z])max[_-]?(completion_?|output_?|new_?)?tokens|max_gen_len|n(um)?_predict": " CAP ",
    r"\\n": "\n",
    r"[_`'\"*\\]": " ",
    r"(?<![\d.,])\d{1,3}([,. ])\d{3}(\1\d{3}){0,2}(?!\d)": lambda match: re.sub(r"\D", "", match[0]),
    r"(?<![a-z\d.-])(\d{1,4}(?:\.\d{1,3})?) ?(k|m|million|万)(?![a-z])": lambda match: str(
        round(float(match[1]) * {"k": 1e3, "万": 1e4}.get(match[2], 1e6))
    ),
    r"(?<=\d)-?(?=tokens?)": " ",
    r"\b(\d+) ?/ ?(\d+) tokens": r"got \1 tokens, limit \2 tokens",
    r"上下文(窗口|长度)?|コンテキスト|컨텍스트|контекст\w*|kontext\w*|\bcontext[eo]\b": " context size ",
    r"输入|輸入|提示词?|消息|对话|入力|プロンプト|입력|프롬프트|запрос\w*|eingabe\w*|entrada|entrée": " input ",
    r"超长|[过太過][长長]|長すぎ|너무 [길깁]|слишком длин\w*|zu lang|trop long\w*|demasiado larg\w": " too long ",
    r"超[过出過限]|超え|초과|превы[шс]\w*|übersch\w*|dépass\w*|\bexced\w*|\bsupera\w*|ultrapass\w*": " exceeds ",
    r"最[大多]|上限|限制|制限|최대|максим\w*|лимит\w*|\bm[aá]xim[aoe]\w*|\bl[ií]mite\b": " maximum ",
    r"トークン|토큰|токен\w*|jetons?|令牌数": " tokens ",
    r"长度|長度|longitud|longueur|länge": " length ",
    r"当前|实际": " actual ",
    r"[张个枚]?(图片|图像|圖片|画像)|이미지|изображени\w*|\bbilder\w*|\bim[aá]genes|\bimage\(s\)": " images ",
    r"[过太過]多|多すぎ|너무 많|слишком много|zu viele|trop d|demasiad[ao]s": " too many ",
    r"数量|枚数|개수|количество|anzahl": " count ",
    r"每分钟|频率|限流|频繁|レート|pro minute|par minute|por minuto|в минуту": " rate limit per minute ",
    r"余额不足|额度|欠费": " insufficient balance ",
    r"。": ". ",
    r"[^\S\n]+": " ",
    r"context (deadline exceeded|cancell?ed)|(took|taking|waited) too long": "timeout",
    r"(?<=[{,]) (message|param) :( (messages|input|prompt)(?= [,}]))?": "",  # an envelope quoted inside a sentence
    r"input (validation|should)|invalid (request|input)|bad request|request (failed|id)|error message": "invalid",
    r"\b(max (model|seq|sequence|context) (len|length|tokens)|n(um)? ctx( slot)?)\b": "maximum context length",
    r"\bmax total tokens \(": "total (",
    r"\bmax(imum)? (number of )?(output|completion|new) (tokens|length)": "CAP",
    r"\bmaximum tokens (you requested|value)": "CAP",
}
_GLOSSARY = [(re.compile(pattern), spelling) for pattern, spelling in _SPELLINGS.items()]

_INPUT = r"\b(inputs?|prompts?|messages?|conversation|history)\b"
_WINDOW = r"\bcontext\b|(sequence|model|model s) (length|window|capacity)|token window|kv cache"
_EXCESS = (
    r"exceed|overflow|surpass|too (long|large|big|many|much|high)|(long|larg|great|bigg|high)er than|more than|>"
    r"|\b(beyond|above|over|past|full|reached|out of|not enough|exhausted|at most|up to|at max)\b|(not|n t) fit"
    r"|(less|fewer|shorter) than|<=|\brange\b|\bbetween\b|\b(reduce|shorten)\b"
)


def _together(*ideas: str) -> re.Pattern[str]:
    """Matches a sentence, one to a line, that holds all of the ideas in any order."""
    return re.compile("^" + "".join(f"(?=.*(?:{idea}))" for idea in ideas), re.MULTILINE)


_WINDOW_FULL = _together(r"\bcontext (length|window|size|limit)|(model|model s|maximum|the) context\b", _EXCESS)
_WINDOW_CODE = re.compile(r"context (\w+ )?(exceeded|overflow|too l|is full)|out of context|at least 1, got -(?!1\b)")
_INPUT_BLAMED = _together(_INPUT, _EXCESS)
_INPUT_LONG = _together(
    rf"{_INPUT}|{_WINDOW}",
    _EXCESS,
    r"token|length|too long|(input|prompt|history|conversation) (is )?too large|shorten",
)
_TOKENS_OVER = _together(r"\btokens?\b", r"exceed|too (many|long|large)|more than|limit reached|over the")
_CAP_LARGE = _together(r"CAP|(output|completion) token", rf"{_EXCESS}|maximum|limit")
_BYTES_OVER = _together(
    r"\b(bytes?|[kmg]i?b|characters|chars|pixels|images?|payload|entity|body|content.length)\b|(message|request) size"
    r"|string (value )?length|request (is )?too large",
    r"exceed|too (long|large|big|many)|(larg|long|great|bigg)er than|more than|at most|over the|maximum (of )?\d",
)
_LONG_STRING = re.compile(r"string too long\D{0,60}\d{6}")
_COUNTS_TOKENS = re.compile(r"\btokens\b")
_ONE_PART = re.compile(r"image|string|file|field|pixel")
_NOT_SIZE = re.compile(
    r"content (filter|policy|management)|moderation|model not found|tool use failed|budget tokens|array too long"
    r"|(string|array) (above max|too long)|\b(name|id|description|stop|key|schema|url) (is )?(too long|exceeds|length)"
    r"|too many (tools|functions|messages)|(unsupported|unknown|unrecognized) (parameter|field|argument)"
    r"|array length|logit bias|\bids? must|too (small|short|few)|the minimum|out of memory|overloaded|\bqueue"
    r"|non.?empty|not be empty|length (must|should) be (greater|larger|more) than"
)
_PER_PERIOD = re.compile(r"(per|/|each|every) ?(\d+ )?(sec|min|hour|day|week|month)|\b[io]?[tr]p[mhd]\b|daily|hourly")
_RATE = re.compile(
    r"rate.?limit|throttl|too many (concurrent )?requests|slow down|concurrency|please wait before"
    r"|resource has been exhausted"
)
# OpenAI says this of an account without credit. Gemini says it of every quota, including those that refill each minute.
_CURRENT_QUOTA = re.compile(r"current quota")
_SHORT_PERIOD = re.compile(r"per ?(sec|min)")
_LASTING_QUOTA = re.compile(r"per ?day|daily|limit: 0\b")  # Gemini suggests a short wait for these too, to no avail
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
_TRANSIENT_STATUSES = (408, 424, 425)  # below 500. Bedrock answers 424 when the model fails while it is running.

_IMAGES = r"(images?|pictures?|photos?|screenshots?|media|attachments?|data.ur[il]s?)\b"
_MEDIA = rf"({_IMAGES}|(documents?|pdfs?|pages?|videos?|audios?)\b)"
_AT_MOST = r">|<=|\b(at most|up to|more than|max\w*|limit\w*|exceed\w*|only|supports?|accepts?|allow\w*)\b"
_TOO_MUCH_MEDIA = re.compile(rf"too (many|much) (\w+ ){{0,2}}{_MEDIA}(?! requests)|{_MEDIA} (count )?too many")
_MEDIA_COUNT_OVER = _together(
    rf"(number|count|amount) of (\w+ )?{_MEDIA}|{_MEDIA} (count|number|limit|per)\b|max\w* (allowed )?images"
    rf"|(?<![\w.])\d+ ((input|inline|total|pdf|document) )?{_MEDIA}",
    _AT_MOST,
)
_SOME_LIMIT = re.compile(r"too (many|much)|exceed|\b(at most|more than|max|limit)")
_MEDIA_SIZE = re.compile(r"\btokens?\b|\bbytes?\b|\d ?[kmg]i?b\b|pixel|\dpx|dimension|resolution|\bseconds?\b")
_MEDIA_MAXIMUM = re.compile(
    rf"(?:{_AT_MOST})(?:(?!\b(?:by|got|has|contains|received|found|sent|code|status)\b)[^\d\n]){{0,60}}"
    r"(?<![\w.\[])(?P<after_cue>\d{1,6})\b"
    r"|\b(?P<before_cue>\d{1,6})(?: images?)? (?:(?:is|are) )?(?:max|maximum|allowed|limit)\b(?![^\n,]*\d)"
)
_ONE_IMAGE = re.compile(r"\b(?<!least )(one|a single) (?=image)")
_PER_MESSAGE = re.compile(r"(per|each|one|a|single) (user )?(message|turn)\b")
_PAGES_COUNTED = re.compile(r"\b[1-9]\d* (\w+ )?pages|documents: \d+ \+ [1-9]")

_NUMBER = re.compile(r"(?<![a-z\d.\[/-])\d{1,10}(?:\.\d{1,3})?(?=(?:[kmg]i?)?b\b|[^a-z\d-]|$)")
_SUM = re.compile(r"\b(\d+)(?: tokens)? \+ (\d+)(?: tokens)?(?: = \d+)? >=? (\d+)")
_UNIT = re.compile(r" ?(?:([kmg])(i?)b|bytes?)\b")
_OF_LIMIT = r"( (the|this|model|s|allowed|number|of|on|for|per|input|prompt|total|tokens?|request|message|context))*"

# A number's role: the first row whose patterns match the words just before it and just after it.
_ROLE_RULES = [
    (role, re.compile(before), re.compile(after))
    for role, before, after in (
        ("other", "", r" ?(char|pixel|px|sec|ms\b|minute|image|item|message|word|line|%|draft|(tokens )?(over|too) )"),
        ("other", r"(\bby|bound for|code|status|error|http|index|value=|\bid)\W*$", ""),
        ("limit", r"(max|maximum|limit|at most|up to)( is| of|:)? ?$", r" ((input|prompt) tokens|tokens (in|for) )"),
        ("completion", "", r"( tokens)?( reserved| requested)? (in|for|of) (the )?(completion|output|response|reply)"),
        ("completion", "", r" (requested )?((output|completion|new) tokens|CAP(?!\W*#))"),
        ("total", rf"{_INPUT}( \w+)? (\+|and|plus) CAP\W*$", ""),
        ("completion", r"CAP\W*((is|of|to|too large|value)\W*){0,2}$", ""),
        ("completion", r"(output|completion)( tokens)?\W*$", ""),
        ("part", "", r"( tokens)? (in|of|from) (the |your )?(messages|functions|tools|prompt|(\w+ )?input)"),
        ("prompt", "", r" ((inputs?|prompt) tokens(?!\W*#)|token (prompt|input|request)(?! limit))"),
        ("limit", "", r"( tokens?)? (max|maximum|limit|context|window|allowed)\b(?![\w :=(]*#)"),
        ("prompt", "", r" tokens (were )?(given|sent|provided|received|used)"),
        ("limit", "", r"( tokens)?\)? (was |is )?exceeded(\W*(#|$)| by)"),
        ("size", "", r"( tokens)?\)?,? (which |that )?(is |has )?(exceed|>|(long|larg|great)er than|too l)"),
    )
]
# Failing those, the last cue before the number decides.
_CUES = re.compile(
    rf"(?P<limit>(\b(max\w*|limit\w*|exceed\w*|window|capacity|budget|supports?|accepts?|allow\w*|than|at most|up to"
    rf"|(?<!current )context|handle|available|above|beyond|over the|range of input)\b|<=|>){_OF_LIMIT})"
    r"|(?P<total>\b(requested|total)\b(?! (input|prompt)))"
    rf"|(?P<prompt>{_INPUT}|\b(request|contains?|ha[sd]|resulted|got|given|current|actual|received|sent|keep|provided"
    r"|needs?|requires?|uses?|found|too long|tokens?(?= ?[:=]| count))\b)"
)


@dataclass(frozen=True)
class _Figure:
    role: str
    value: int
    before: str
    after: str  # ends in "#" where the next number of the sentence stands
    sentence: str


def classify_error(status: int, body: bytes) -> ProviderError:
    """Reads an error reply's body, or the data of an error event in a stream (status 200). Never raises."""
    return replace(_meaning(status, body), message=_message(body))


def _message(body: bytes) -> str:
    """The words meant for a person: an envelope's message, or the text of a page."""
    found: object = body[:_MAX_JSON_BYTES].decode(errors="replace")
    with suppress(orjson.JSONDecodeError):
        found = orjson.loads(str(found))
    whole = found
    while found and isinstance(found, dict | list):
        inner = found[:1] if isinstance(found, list) else map(found.get, _MESSAGE_KEYS)
        found = next(filter(None, inner), None)
    text = found if isinstance(found, str) else "; ".join(_strings(whole))
    if text.lstrip().startswith("<"):
        text = _MARKUP.sub(" ", text[:_MAX_RAW_CHARS])
    return " ".join(text[:_MAX_RAW_CHARS].split())[:_MAX_MESSAGE_CHARS]


def _meaning(status: int, body: bytes) -> ProviderError:
    text = _plain_words(body)
    if status < 400 and (stated := re.search(r"^(?:http )?(?:status )?(?:code|status): ([45]\d\d)$", text, re.M)):
        status = int(stated[1])
    figures = list(_figures(text))
    sizes = _token_sizes(text, figures)
    media_limit = _media_limit(text)
    retry_after = _retry_delay(body)
    kind = _kind(status, text, sizes, has_too_much_media=media_limit is not None, names_wait=retry_after > 0)
    if kind is ErrorKind.PAYLOAD and media_limit:
        return ProviderError(kind, media_limit=media_limit)
    if kind is ErrorKind.PAYLOAD:
        return ProviderError(kind, byte_limit=_byte_limit(text, figures))
    if kind is ErrorKind.RATE_LIMIT:
        return ProviderError(kind, retry_after=retry_after)
    if kind is sizes.kind:
        return sizes
    return ProviderError(kind, about_stream_options=bool(re.search(r"stream ?options|include ?usage", text)))


def _kind(status: int, text: str, sizes: ProviderError, *, has_too_much_media: bool, names_wait: bool) -> ErrorKind:
    window_full = bool(_WINDOW_FULL.search(text) or _WINDOW_CODE.search(text))
    asked = (sizes.prompt_tokens or 0) + (sizes.completion_tokens or 0)
    adds_up = sizes.limit is not None and asked >= sizes.limit
    per_period = bool(_PER_PERIOD.search(text))
    about_size = not _NOT_SIZE.search(text)
    refills_soon = (names_wait or _SHORT_PERIOD.search(text)) and not _LASTING_QUOTA.search(text)
    verdicts = (
        (status == 401, ErrorKind.AUTH),
        # Gateways wrap an overflow in any status, and list it among the failures of their other routes.
        (window_full and adds_up and bool(sizes.prompt_tokens) and not per_period, sizes.kind),
        (status == 402 or _NO_FUNDS.search(text), ErrorKind.QUOTA),
        (_CURRENT_QUOTA.search(text) and not refills_soon, ErrorKind.QUOTA),
        (per_period or _RATE.search(text) or (refills_soon and _QUOTA.search(text)), ErrorKind.RATE_LIMIT),
        (_QUOTA.search(text) and not window_full, ErrorKind.QUOTA),
        (status == 429 and not window_full, ErrorKind.RATE_LIMIT),
        (has_too_much_media and not (window_full and _COUNTS_TOKENS.search(text)), ErrorKind.PAYLOAD),
        (about_size and sizes.kind is ErrorKind.OUTPUT_LIMIT, sizes.kind),
        (about_size and window_full, sizes.kind),
        (about_size and adds_up and re.search(rf"token|{_WINDOW}", text), sizes.kind),
        (_LONG_STRING.search(text), ErrorKind.PAYLOAD),
        (about_size and _BYTES_OVER.search(text) and not _COUNTS_TOKENS.search(text), ErrorKind.PAYLOAD),
        (status == 403 and _AUTH.search(text), ErrorKind.AUTH),
        (about_size and (_INPUT_LONG.search(text) or _TOKENS_OVER.search(text)), sizes.kind),
        (about_size and sizes.limit and re.search(r"maximum context", text), sizes.kind),
        (status == 413, ErrorKind.PAYLOAD),
        (status == 403 or (status < 500 and _AUTH.search(text)), ErrorKind.AUTH),
        (status in _TRANSIENT_STATUSES or (status >= 500 and status != 501), ErrorKind.TRANSIENT),
        (status not in (400, 404, 422) and _TRANSIENT.search(text), ErrorKind.TRANSIENT),
    )
    return next((kind for holds, kind in verdicts if holds), ErrorKind.OTHER)


def _media_limit(text: str) -> MediaLimit | None:
    """Read a complaint about the number of attachments. Return None for any other, such as one about their size."""
    text = _ONE_IMAGE.sub("1 ", text)
    sentences = [sentence for sentence in text.split("\n") if not _MEDIA_SIZE.search(sentence)]
    complaints = [each for each in sentences if _TOO_MUCH_MEDIA.search(each) or _MEDIA_COUNT_OVER.search(each)]
    if not complaints:
        return None
    # The number may stand in a sentence of its own: "Too many images. Max is 10."
    stated = [found for sentence in sentences for found in _MEDIA_MAXIMUM.finditer(sentence)]
    complaint = "\n".join(complaints)
    if not stated and not _SOME_LIMIT.search(complaint):  # as in "Gemma 3 images are only supported in user turns"
        return None
    return MediaLimit(
        maximum=min((int(found["after_cue"] or found["before_cue"]) for found in stated), default=None),
        covers_all_images=bool(re.search(_IMAGES, complaint)) and not _PER_MESSAGE.search(complaint),
        counts_pages=bool(_PAGES_COUNTED.search(complaint)),
    )


def _retry_delay(body: bytes) -> float:
    """Return the longest wait in seconds that the body asks for, in Google's `RetryInfo` or in words."""
    delays = _RETRY_DELAY.findall(body[:_MAX_RAW_CHARS])
    return max((float(amount) / (1000 if unit.lower() == b"ms" else 1) for amount, unit in delays), default=0.0)


def _plain_words(body: bytes) -> str:
    """The provider's own words in the glossary's spelling, one sentence to a line."""
    text = "\n".join(dict.fromkeys(_strings(body[:_MAX_JSON_BYTES].decode(errors="replace"))))[:_MAX_RAW_CHARS]
    text = _MARKUP.sub(" ", _ECHO.sub(" ", text)).strip()[:_MAX_TEXT_CHARS]
    text = re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text)
    text = unicodedata.normalize("NFKC", text)[:_MAX_TEXT_CHARS]
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", "_", text).lower()
    for pattern, spelling in _GLOSSARY:
        text = pattern.sub(spelling, text)
    return re.sub(r"[.!?](\s|$)", "\n", text)


def _strings(document: object) -> Iterator[str]:
    """Every string of an envelope, however nested or re-encoded, and its numbers as `key: value`."""
    pending: list[tuple[str, object]] = [("", document)]
    for _ in range(_MAX_VALUES):
        if not pending:
            return
        key, value = pending.pop()
        if isinstance(value, str):
            with suppress(orjson.JSONDecodeError):
                if value.lstrip().startswith(("{", "[", '"')):
                    pending.append((key, orjson.loads(value)))
                    continue
            if key != "param" or value not in ("messages", "input", "prompt"):
                yield value[: _MAX_TEXT_CHARS // 2 if key else _MAX_RAW_CHARS]
        elif isinstance(value, dict):
            if isinstance(value.get("loc"), list):  # a validation error names its field apart from its complaint
                words = [*value["loc"][-2:], value.get("msg")]
                value = {"msg": " ".join(word for word in words if isinstance(word, str))}
            pending += [item for item in list(value.items())[:50] if not _ECHO_KEYS.fullmatch(item[0])][::-1]
        elif isinstance(value, list):
            pending += [(key, item) for item in value[:20]][::-1]
        elif type(value) is int and re.search(r"code|status|ctx|context|limit|(prompt|input).?tokens", key):
            yield f"{key[:50]}: {value}"


def _figures(text: str) -> Iterator[_Figure]:
    for sentence in _SUM.sub(r"prompt \1, CAP \2, limit \3", text).split("\n"):
        between = _NUMBER.split(sentence)
        for index, number in enumerate(_NUMBER.findall(sentence)):
            before = between[index][-120:]
            after = between[index + 1][:80] + ("#" if index + 2 < len(between) else "")
            role = next((role for role, left, right in _ROLE_RULES if right.match(after) and left.search(before)), "")
            cue = next((match.lastgroup for match in reversed(list(_CUES.finditer(before)))), None)
            if role == "size":
                role = "total" if cue == "total" else "prompt"
            elif not role and not cue and re.match(r" tokens", after):
                role = "total"
            value = float(number)
            if unit := _UNIT.match(after):
                role = "bytes" if "limit" in (role, cue) else "other"
                value *= (1024 if unit[2] else 1000) ** " kmg".index(unit[1] or " ")
            yield _Figure(role or cue or "other", int(value), before, after, sentence)


def _token_sizes(text: str, figures: list[_Figure]) -> ProviderError:
    """The refusal, supposing that it is about tokens."""
    first = {figure.role: figure for figure in reversed(figures)}
    limit = next((figure for figure in figures if figure.role == "limit" and _is_token_limit(figure)), None)
    completion = first["completion"].value if "completion" in first else None
    counted = first.get("part") or first.get("prompt") or first.get("total")
    prompt = counted.value if counted else None
    if counted and counted.role == "part":
        parts = {(f.after[:12], f.value) for f in figures if f.role == "part" and f.sentence == counted.sentence}
        prompt = sum(value for _, value in parts)
    elif counted and counted.role == "total":
        prompt = max(counted.value - (completion or 0), 0) or None
    cap_fills_window = limit and (completion or 0) >= limit.value > (prompt or 0)
    states_window = limit and re.search(_WINDOW, limit.before + limit.after[:20])
    if _CAP_LARGE.search(text) and not (states_window and (completion or prompt)):
        input_blamed = _INPUT_BLAMED.search(text) or _WINDOW_CODE.search(text) or (prompt and re.search(_INPUT, text))
        if not input_blamed or (cap_fills_window and not prompt):
            return ProviderError(ErrorKind.OUTPUT_LIMIT)  # its limit is on output, and says nothing of the window
    return ProviderError(
        ErrorKind.OUTPUT_LIMIT if cap_fills_window else ErrorKind.CONTEXT,
        limit=limit.value if limit else None,
        input_only=limit is not None and completion is None and _is_on_input(limit),
        prompt_tokens=prompt,
        lower_bound=bool(counted and re.search(r"(at least|more than|over) $", counted.before)),
        completion_tokens=completion,
    )


def _is_token_limit(figure: _Figure) -> bool:
    # "exceeds limit (2013)" ends in an error code. A window that small is round, or has its unit beside it.
    bare = figure.before.endswith("(") and figure.after.strip() == ")" and "token" not in figure.sentence
    return figure.value >= _MIN_LIMIT_TOKENS and not (bare and figure.value < 10_000 and figure.value % 8)


def _is_on_input(limit: _Figure) -> bool:
    joint = re.search(rf"{_WINDOW}|total", limit.before[-60:] + limit.after[:30]) or "CAP" in limit.sentence
    return not joint and bool(re.search(r"\b(inputs?|prompt)\b", limit.sentence))


def _byte_limit(text: str, figures: list[_Figure]) -> int | None:
    if _ONE_PART.search(text):
        return None
    return next((f.value for f in figures if f.role in ("bytes", "limit") and f.value >= 1000), None)
