"""Redacts keys and passwords in the text that Onward copies.

The model edits source files from these copies, so a false alarm costs a failed edit. A secret is therefore recognised
by its issuer's format, or by the name that it is assigned to together with a value that looks random. It is never
recognised by entropy alone, which hashes and ids have too.

The patterns are slow, so cheap byte searches first pick out the lines that could hold a secret.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

# The start and the end of a stretch of text.
TextSpan = tuple[int, int]

# No pattern matches this replacement, so redacting a text twice changes nothing.
REDACTED = "[secret]"

MIN_PASSWORD_CHARACTERS = 8
# So much is read on either side of a value in its source, which is enough for the name that it is assigned to.
CONTEXT_CHARACTERS = 100
# Only the first occurrences of a word are checked. A secret is named where it first appears.
MAX_CHECKED_OCCURRENCES = 5

# Keys that their issuer's format identifies.

# AWS, Discord, GitHub, JWT, Mailchimp, SendGrid, Slack, Square, Stripe and Twilio.
_ISSUER_FORMATS = (
    r"A(?:3T[A-Z\d]|BIA|CCA|KIA|SIA)[A-Z\d]{16}\b|[M-O][\w-]{23,25}\.[\w-]{6}\.[\w-]{27}|gh[opsru]_\w{36}"
    r"|eyJ[\w=-]+\.[\w=-]+[\w.+/=-]*|[a-z\d]{32}-us\d|SG\.[\w-]{22}\.[\w-]{43}|xox[aboprs]-(?:\d+-)+[a-z\d]"
    r"|sq0csp-[\w-]{43}|[rs]k_live_[A-Za-z\d]{24}|AC[a-z\d]{32}"
)
# Issuers whose keys have a known prefix, with model providers first.
_ISSUER_PREFIXES = (
    r"(?:sk-|xai-|gsk_|hf_|pplx-|nvapi-|r8_|tvly-|AIza|ya29\.|github_pat_|glpat-|npm_|pypi-|dckr_pat_|whsec_|sk_test_"
    r"|do[opr]_v1_|shp(?:at|ss|ca)_|lin_api_|ntn_|sbp_|hvs\.)"
    r"(?=[\w-]{0,200}?(?:[A-Z][a-z0-9]{1,8}){3}|[\w-]{0,40}?[A-Za-z0-9]{20})[\w-]{20,}"
)
# Matching only where a long word starts keeps the search linear. A word also starts after an escape or a colour code.
_WORD_START = r"(?<![\w-])|(?<=\\n)|(?<=\[[mK])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)"
_ISSUED_KEY = re.compile(rf"(?:{_WORD_START})(?=[\w.-]{{20}})(?:{_ISSUER_PREFIXES}|{_ISSUER_FORMATS})[\w-]*", re.ASCII)

# Private keys in PEM blocks.

# Two lines of a key may be this far apart: by a path and a line number, or by the headers of an encrypted key.
MAX_PEM_GAP_CHARACTERS = 200
PEM_LINE_WIDTH = 64
OPENSSH_LINE_WIDTH = 70
# A BEGIN or END line, or a line of a block's body. Whatever a tool has put between such lines is passed over.
_PEM_LINE = re.compile(r"-----(?P<edge>BEGIN|END) (?P<label>[A-Z0-9 ]{1,40})-----|[A-Za-z0-9+/]{40,}+={0,2}")
_SHORT_LAST_PEM_LINE = re.compile(r"(?:[\s\d→|:]|\\[rn]){1,16}[A-Za-z0-9+/=]{4,40}(?![^\s\\\"'])")

# Values that their name or their place identifies.

_SECRET_FIELD_NAME = re.compile(r"(?i)(?:pass(?:word|wd|phrase)|secret|api_?key|(?:access|auth|api)_?token)$")
_LOGIN_IN_URL = re.compile(r"(://(?P<user>[^\s:/@]{0,100}:)?)(?P<value>[^\s/@]{8,200})(?=@)")
_LOGIN_IN_CURL = re.compile(r" (?:-u|--user) [\"']?(?P<user>[\w.@-]{1,100}:)(?P<value>[^\s\"']{8,200})")
# A suffix as in API_KEY_2. The excluded suffixes name something about the secret, and not the secret itself.
_NAME_SUFFIX = r"(?:_(?!ID|HASH|SHA|FINGERPRINT|ADDR|FILE|PATH|DIR|UR[LI]|NAME|ARN|RE|PATTERN)[A-Z0-9]{1,12}(?<!ID))?"
_PASSWORD_NAME = r"PASS(?:WORD|WD|PHRASE)?|_PWD"
# A whole line as `env` prints it is not code, so its value may hold any character and need not look random.
_ENV_LINE = re.compile(
    rf"(?=[APST_][A-Z]{{2}})((?:(?:API_?KEY|SECRET(?:_KEY)?|TOKEN){_NAME_SUFFIX}|{_PASSWORD_NAME})=[\"']?)"
    r"(?![\w.]{1,80}[(\[]|[$%{<(\[/.~^])(?P<value>[^\s\"'`\\]{12,200}+)(?<![,;)])(?=[\"']?(?:\r?$|\\n))",
    re.M,
)
_HARMLESS_VALUE = re.compile(
    r"(?:(?:[A-Z]?[a-z]{1,14}|[A-Z]{1,14})\d{0,3}(?:[_./:-]+|\Z))+"  # Plain words.
    r"|[a-z_]+(?:\.\w+)+|\d+|(.)\1+|.*\[secret\].*"  # An attribute, a number or a mask.
)
_ASSIGNMENT = re.compile(
    r"(?=[ABCKPST_akpst?&<-][A-Za-z-]{2})"  # How each name begins. This spares trying them all at every character.
    rf"((?P<password>{_PASSWORD_NAME})=[\"']?"
    rf"|(?:(?:KEY|TOKEN|SECRET|CREDENTIALS?|_PAT){_NAME_SUFFIX}|[?&]key"
    r"|(?i:(?:api|access|secret|private|account)[_-]?key|key-data|secret|token|password|auth))"
    r"\\?[\"']? {0,8}[:=] {0,8}\\?[\"']?"
    r"|(?:Bearer|Authorization: Basic|--(?:api-key|token|secret)|password) |<password>)"
    r"(?P<value>[^\s\"'`\\,;&<>(){}\[\]]{8,})"
)
_CANDIDATE_WORD = re.compile(r"[^\s\"'`=,;:()\[\]<>]{7,200}[^\s\"'`=,;:()\[\]<>.]")
_BASE64_RUN_OR_UUID = re.compile(r"[A-Za-z0-9+/]{12,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DIGITS_AMONG_LETTERS = re.compile(r"[0-9][A-Za-z]{1,20}[0-9]|[0-9][a-z]{0,3}[A-Z][a-z]{0,2}[A-Z]")

# The cheap searches. A line can hold a secret only if it has a keyword, in any case, or a word as long as a key.

_KEYWORDS = (b"key", b"token", b"secret", b"pass", b"auth", b"bearer", b"credential", b"_pat", b"_pwd", b"://", b"curl")
_LONG_WORD = b"a" * 20
_FULL_PEM_LINE = b"a" * PEM_LINE_WIDTH


def _run_table(punctuation: bytes) -> bytes:
    """Return a table that turns letters, digits and `punctuation` into "a", so that `find` can look for a long run."""
    return bytes(ord("a" if chr(byte).isalnum() or byte in punctuation else " ") for byte in range(256))


_WORD_RUNS = _run_table(b"_.-")
_BASE64_RUNS = _run_table(b"+/")


def redact(text: str) -> str:
    """Return a text with `[secret]` in place of each secret. Pass a whole text, as part of a key is not recognised."""
    return redact_spans(text, find_secrets(text), 0, len(text))


def redact_field(key: str, value: str) -> str:
    """Return `key=value` without secrets, or only the value if the key is empty."""
    if _is_secret_field(key, value):
        value = REDACTED
    return redact(f"{key}={value}").removeprefix("=")


def redact_value(key: str, value: str) -> str:
    """Return a tool argument's value without secrets. Its key helps to recognise a secret, but is not returned."""
    if "\n" in value:
        return redact(value)
    field = redact_field(key, value)
    if field.startswith(f"{key}="):
        return field.removeprefix(f"{key}=")
    return redact(value)


def redact_paraphrase(text: str, sources: Sequence[str]) -> str:
    """Redact a text that a model wrote from `sources`. It may repeat a secret without the name that identified it."""
    text = redact(text)
    candidates = {word for word in _CANDIDATE_WORD.findall(text) if _looks_like_password(word)}
    for word in sorted(candidates, key=lambda word: (-len(word), word)):
        contexts = islice(_find_contexts(word, sources), MAX_CHECKED_OCCURRENCES)
        if any(redact(context).count(word) < context.count(word) for context in contexts):
            text = text.replace(word, REDACTED)
    return text


def _find_contexts(word: str, sources: Sequence[str]) -> Iterator[str]:
    """Yield each occurrence of a word in the sources, with the text around it."""
    for source in sources:
        if word in source:
            for match in re.finditer(re.escape(word), source):
                yield source[max(0, match.start() - CONTEXT_CHARACTERS) : match.end() + CONTEXT_CHARACTERS]


def redact_spans(text: str, secrets: Sequence[TextSpan], start: int, end: int) -> str:
    """Return `text[start:end]`, with `[secret]` for whatever part of it lies in one of the spans `secrets`."""
    pieces = []
    for secret_start, secret_end in secrets:
        if secret_start < end and secret_end > start:
            pieces += [text[start:secret_start], REDACTED]
            start = secret_end
    return "".join([*pieces, text[start:end]])


def find_secrets(text: str) -> list[TextSpan]:
    """Return the spans of a text's secrets, in order and not overlapping. The time is linear in the text's length."""
    # This has exactly one byte for each character, so that an offset into it is also an offset into the text.
    lowered = text.encode("ascii", "replace").lower()
    spans: list[TextSpan] = []
    if "PRIVATE KEY" in text or _FULL_PEM_LINE in lowered.translate(_BASE64_RUNS):
        spans += _find_private_keys(text)
    for start, end in _find_lines(lowered, lowered.translate(_WORD_RUNS), _LONG_WORD):
        spans += [match.span() for match in _ISSUED_KEY.finditer(text, start, end)]

    keywords = [keyword for keyword in _KEYWORDS if keyword in lowered]
    for start, end in {line for keyword in keywords for line in _find_lines(lowered, lowered, keyword)}:
        for pattern, is_secret in _VALUE_RULES:
            spans += [match.span("value") for match in pattern.finditer(text, start, end) if is_secret(match)]
    return _merge_spans(spans)


def _find_lines(text: bytes, haystack: bytes, needle: bytes) -> Iterator[TextSpan]:
    """Yield each line of `text` in which `haystack`, a translation of that text, holds `needle`."""
    offset = haystack.find(needle)
    while offset >= 0:
        line_break = text.find(b"\n", offset)
        end = line_break + 1 if line_break >= 0 else len(text)
        yield text.rfind(b"\n", 0, offset) + 1, end
        offset = haystack.find(needle, end)


def _merge_spans(spans: list[TextSpan]) -> list[TextSpan]:
    merged: list[TextSpan] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            previous_start, previous_end = merged[-1]
            merged[-1] = (previous_start, max(previous_end, end))
        else:
            merged.append((start, end))
    return merged


@dataclass(slots=True)
class _PemBody:
    """A run of base64 lines, which is empty if it has only just been opened by a BEGIN or END line.

    Attributes:
        is_under_key_header: Whether the run follows the BEGIN line of a private key.
        is_under_other_header: Whether the run follows another BEGIN or END line, such as a certificate's.
        full_line_count: How many of its lines have the width and the mixed case of a key's lines.
    """

    start: int
    end: int
    has_lines: bool = False
    is_under_key_header: bool = False
    is_under_other_header: bool = False
    full_line_count: int = 0


def _find_private_keys(text: str) -> Iterator[TextSpan]:
    """Yield the body of each private key.

    Either the BEGIN or the END line is enough, since `head` and `tail` show only one of them. So are several lines of
    a key's width with neither.
    """
    far_before_text = -MAX_PEM_GAP_CHARACTERS - 1
    body = _PemBody(far_before_text, far_before_text)
    for line in _PEM_LINE.finditer(text):
        is_adjacent = line.start() - body.end <= MAX_PEM_GAP_CHARACTERS
        is_body_line = not line["edge"]
        if is_body_line and is_adjacent and (body.is_under_key_header or body.has_lines):
            body.end = line.end()
            body.has_lines = True
            body.full_line_count += _is_full_key_line(line[0])
            continue

        yield from _key_span(text, body, line if is_adjacent else None)
        body = _PemBody(
            start=line.start() if is_body_line else line.end(),
            end=line.end(),
            has_lines=is_body_line,
            is_under_key_header=_is_private_key_edge(line, "BEGIN"),
            is_under_other_header=is_adjacent and not body.is_under_key_header and not body.has_lines,
            full_line_count=int(_is_full_key_line(line[0])),
        )
    yield from _key_span(text, body, None)


def _key_span(text: str, body: _PemBody, next_edge: re.Match[str] | None) -> Iterator[TextSpan]:
    """Yield the span of a finished body if it is a private key. `next_edge` is a BEGIN or END line just after it."""
    if not body.has_lines:
        return
    if next_edge and _is_private_key_edge(next_edge, "END"):
        yield body.start, body.start + len(text[body.start : next_edge.start()].rstrip())
        return
    is_unlabelled_key = body.full_line_count > 1 and not body.is_under_other_header and not next_edge
    if body.is_under_key_header or is_unlabelled_key:
        last_line = _SHORT_LAST_PEM_LINE.match(text, body.end)
        yield body.start, last_line.end() if last_line else body.end


def _is_private_key_edge(line: re.Match[str], edge: str) -> bool:
    return line["edge"] == edge and "PRIVATE KEY" in line["label"]


def _is_full_key_line(line: str) -> bool:
    has_mixed_case = line != line.lower() and line != line.upper()  # A hash is written in one case.
    return len(line) in (PEM_LINE_WIDTH, OPENSSH_LINE_WIDTH) and has_mixed_case


def _is_secret_field(key: str, value: str) -> bool:
    """Return whether a field's name marks it as a secret. That is enough here, since the value is known to be data."""
    if not _SECRET_FIELD_NAME.search(key) or " " in value or len(value) < MIN_PASSWORD_CHARACTERS:
        return False
    return _looks_like_password(value.strip("[]"))


def _is_secret_login(match: re.Match[str]) -> bool:
    """Return whether a login has a password, or a token in place of the user's name."""
    if match["user"]:
        return _looks_like_password(match["value"])
    return _looks_random(match["value"])


def _is_secret_env_line(match: re.Match[str]) -> bool:
    return not _HARMLESS_VALUE.fullmatch(match["value"])


def _is_secret_assignment(match: re.Match[str]) -> bool:
    is_code_that_fetches_secret = match.string.startswith(("(", "["), match.end())
    if is_code_that_fetches_secret:
        return False
    if match["password"]:
        return _looks_like_password(match["value"])
    return _looks_random(match["value"])


# Each pattern has a group named "value", and comes with the test of whether a match really is a secret.
_VALUE_RULES = (
    (_LOGIN_IN_URL, _is_secret_login),
    (_LOGIN_IN_CURL, _is_secret_login),
    (_ENV_LINE, _is_secret_env_line),
    (_ASSIGNMENT, _is_secret_assignment),
)


def _looks_random(value: str) -> bool:
    """Return whether a value has digits all over, as a key does. A name such as `base64Encoder` has them together."""
    if value.startswith(("$", "./", "~/")):
        return False
    return any(map(_DIGITS_AMONG_LETTERS.search, _BASE64_RUN_OR_UUID.findall(value)))


def _looks_like_password(value: str) -> bool:
    """Return whether a value mixes letters and digits, unlike a variable or a placeholder such as `changeme`."""
    if value.startswith(("$", "%", "{", "<", "/")):
        return False
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))
