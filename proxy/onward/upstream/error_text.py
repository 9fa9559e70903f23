"""Reducing the body of a provider's error to plain words.

`normalise_error_text` prepares a body for matching, in three steps. It opens every JSON envelope, even one that a
gateway has quoted inside a string. It removes echoes of the request, which are not the provider's words. Then a
glossary gives each idea one English spelling, whatever language or identifier style it came in.

`extract_message` instead finds the provider's own sentence, to show to a person.
"""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from onward.json_codec import JsonObject, try_decode_strict

# An error's body can be of any size and shape, so each stage looks at a bounded part of it.
MAX_BODY_BYTES = 4 << 20  # A failed response repeats the request's instructions and tools around its error.
MAX_RAW_CHARACTERS = 64_000  # An error page can open with this much style sheet.
MAX_TEXT_CHARACTERS = 8_000  # The patterns are matched against this much of the normalised text.
MAX_FIELD_CHARACTERS = MAX_TEXT_CHARACTERS // 2  # One field of an envelope cannot crowd out all the others.
MAX_MESSAGE_CHARACTERS = 1_000  # A message is stored with its event, and shown in the inspector.
MAX_VISITED_VALUES = 500
MAX_OBJECT_MEMBERS = 50
MAX_LIST_MEMBERS = 20
MAX_KEY_CHARACTERS = 50

# An envelope holds its message, or a further envelope, under the first of these keys that it has.
_MESSAGE_KEYS = ("error", "response", "message", "detail", "msg")
# A number under such a key is read as if the sentence had stated it.
_NUMBER_KEYS = re.compile(r"code|status|ctx|context|limit|(prompt|input).?tokens")
# A `param` with one of these values only says where the problem is, and would read as blame on the input's size.
_HISTORY_FIELDS = ("messages", "input", "prompt")

# Under these keys an error quotes the request or the model.
_ECHO_KEYS = re.compile(
    r"(flagged_|original_)?(inputs?|prompt|messages|request(_?body)?)|content|text|delta|system|instructions|output"
    r"|tools|arguments|failed_generation|value|received|echo"
)
# These are the same quotations within a sentence.
_ECHO = re.compile(
    r"""["'](input|messages|content|failed_generation)\\?["']: ?\\?["'\[{].*|input_value=.*|(?<=policy: ).*"""
    r"""|\b(value|content|input|prompt|text|got|received|near|role|arguments?|flagged|in message|unknown \w+)"""
    r"""( was| is)?[:= ]{1,3}["'“`](?=[^"'”`\n]{0,40} ).*?(["'”`](?!\w)|$)""",
    re.IGNORECASE | re.MULTILINE,
)
# Scripts, style sheets, HTML tags and URLs say nothing.
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|\Z)|</?[a-z!][^<>]{0,300}>|https?://[^\s\"']+", re.I | re.S)
_HTML_ENTITY = re.compile(r"&#?\w{1,8};")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_SENTENCE_END = re.compile(r"[.!?](\s|$)")
_MULTIPLIERS = {"k": 1e3, "万": 1e4, "m": 1e6, "million": 1e6}


def _remove_digit_separators(number: re.Match[str]) -> str:
    return re.sub(r"\D", "", number[0])


def _expand_multiplier(number: re.Match[str]) -> str:
    return str(round(float(number[1]) * _MULTIPLIERS[number[2]]))


# Each pattern is replaced in turn, in text that is already in lower case. `CAP` stands for any name of the output cap.
_SPELLINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    # Names of the output cap, and the punctuation of identifiers and quotations
    r"(?<![a-z])max[_-]?(completion_?|output_?|new_?)?tokens|max_gen_len|n(um)?_predict": " CAP ",
    r"\\n": "\n",
    r"[_`'\"*\\]": " ",
    # Numbers: "32,768", "128k", "8192-token" and "40000/32768 tokens"
    r"(?<![\d.,])\d{1,3}([,. ])\d{3}(\1\d{3}){0,2}(?!\d)": _remove_digit_separators,
    r"(?<![a-z\d.-])(\d{1,4}(?:\.\d{1,3})?) ?(k|m|million|万)(?![a-z])": _expand_multiplier,
    r"(?<=\d)-?(?=tokens?)": " ",
    r"\b(\d+) ?/ ?(\d+) tokens": r"got \1 tokens, limit \2 tokens",
    # Other languages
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
    # Phrases that would be misread as a complaint about size
    r"context (deadline exceeded|cancell?ed)|(took|taking|waited) too long": "timeout",
    r"(?<=[{,]) (message|param) :( (messages|input|prompt)(?= [,}]))?": "",  # An envelope in a sentence
    r"input (validation|should)|invalid (request|input)|bad request|request (failed|id)|error message": "invalid",
    # Servers' own names for the window, the total and the cap
    r"\b(max (model|seq|sequence|context) (len|length|tokens)|n(um)? ctx( slot)?)\b": "maximum context length",
    r"\bmax total tokens \(": "total (",
    r"\bmax(imum)? (number of )?(output|completion|new) (tokens|length)": "CAP",
    r"\bmaximum tokens (you requested|value)": "CAP",
}
_GLOSSARY = [(re.compile(pattern), spelling) for pattern, spelling in _SPELLINGS.items()]


def decode_error_body(body: bytes) -> str:
    """Return the part of a body that is examined, as text."""
    return body[:MAX_BODY_BYTES].decode(errors="replace")


def extract_message(body: str) -> str:
    """Return the words that are meant for a person: an envelope's message, or the text of an error page."""
    document = try_decode_strict(body)
    if document is None:
        document = body
    message = _innermost_message(document)
    if not isinstance(message, str):
        message = "; ".join(_iter_statements(document))
    message = message[:MAX_RAW_CHARACTERS]
    if message.lstrip().startswith("<"):
        message = _MARKUP.sub(" ", message)
    return " ".join(message.split())[:MAX_MESSAGE_CHARACTERS]


def normalise_error_text(body: str) -> str:
    """Return the provider's own words in the glossary's spelling, with one sentence to a line."""
    statements = dict.fromkeys(_iter_statements(body))
    text = "\n".join(statements)[:MAX_RAW_CHARACTERS]
    text = _ECHO.sub(" ", text)
    text = _MARKUP.sub(" ", text).strip()[:MAX_TEXT_CHARACTERS]
    text = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    text = unicodedata.normalize("NFKC", text)[:MAX_TEXT_CHARACTERS]
    text = _CAMEL_CASE_BOUNDARY.sub("_", text).lower()
    for pattern, spelling in _GLOSSARY:
        text = pattern.sub(spelling, text)
    return _SENTENCE_END.sub("\n", text)


def _innermost_message(value: Any) -> Any:
    """Follow an envelope's message keys, and a list's first member, as far as they lead."""
    while value and isinstance(value, dict | list):
        candidates = value[:1] if isinstance(value, list) else map(value.get, _MESSAGE_KEYS)
        value = next(filter(None, candidates), None)
    return value


def _iter_statements(document: Any) -> Iterator[str]:
    """Yield an envelope's strings in order, however nested or quoted, and its notable numbers as `key: value`."""
    stack: list[tuple[str, Any]] = [("", document)]
    for _ in range(MAX_VISITED_VALUES):
        if not stack:
            return
        key, value = stack.pop()
        if isinstance(value, dict):
            stack += reversed(_provider_fields(value))
        elif isinstance(value, list):
            stack += [(key, member) for member in reversed(value[:MAX_LIST_MEMBERS])]
        elif type(value) is int and _NUMBER_KEYS.search(key):
            yield f"{key[:MAX_KEY_CHARACTERS]}: {value}"
        elif isinstance(value, str):
            quoted = _decode_quoted_json(value)
            if quoted is not None:
                stack.append((key, quoted))
            elif key != "param" or value not in _HISTORY_FIELDS:
                yield value[: MAX_FIELD_CHARACTERS if key else MAX_RAW_CHARACTERS]


def _decode_quoted_json(text: str) -> Any:
    """Parse a string that holds a JSON object, list or string. Return None for any other text."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return None
    return try_decode_strict(text)


def _provider_fields(envelope: JsonObject) -> list[tuple[str, Any]]:
    """Return the members of an object that are the provider's own words."""
    location = envelope.get("loc")
    if isinstance(location, list):  # Pydantic names the invalid field apart from its complaint, so the two are joined.
        words = [*location[-2:], envelope.get("msg")]
        return [("msg", " ".join(word for word in words if isinstance(word, str)))]
    members = islice(envelope.items(), MAX_OBJECT_MEMBERS)
    return [(key, value) for key, value in members if not _ECHO_KEYS.fullmatch(key)]
