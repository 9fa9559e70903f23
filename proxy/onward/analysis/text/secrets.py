"""Taking keys and passwords out of text that Onward copies.

The model edits source files from these copies, so a false alarm costs a failed edit. A secret is therefore known by
its issuer's format, or by the name that it is assigned to together with a value that looks random; never by entropy
alone, which hashes and ids have too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice

Span = tuple[int, int]
REDACTED = "[secret]"  # no pattern matches it, so redacting twice changes nothing

# Formats that name their issuer: AWS, Discord, GitHub, JWT, Mailchimp, SendGrid, Slack, Square, Stripe and Twilio.
_FORMATS = (
    r"A(?:3T[A-Z\d]|BIA|CCA|KIA|SIA)[A-Z\d]{16}\b|[M-O][\w-]{23,25}\.[\w-]{6}\.[\w-]{27}|gh[opsru]_\w{36}"
    r"|eyJ[\w=-]+\.[\w=-]+[\w.+/=-]*|[a-z\d]{32}-us\d|SG\.[\w-]{22}\.[\w-]{43}|xox[aboprs]-(?:\d+-)+[a-z\d]"
    r"|sq0csp-[\w-]{43}|[rs]k_live_[A-Za-z\d]{24}|AC[a-z\d]{32}"
)
# Issuers whose keys are known by a prefix, model providers first.
_PREFIXED = (
    r"(?:sk-|xai-|gsk_|hf_|pplx-|nvapi-|r8_|tvly-|AIza|ya29\.|github_pat_|glpat-|npm_|pypi-|dckr_pat_|whsec_|sk_test_"
    r"|do[opr]_v1_|shp(?:at|ss|ca)_|lin_api_|ntn_|sbp_|hvs\.)"
    r"(?=[\w-]{0,200}?(?:[A-Z][a-z0-9]{1,8}){3}|[\w-]{0,40}?[A-Za-z0-9]{20})[\w-]{20,}"
)
# Trying only where a long word starts keeps the search linear. One also starts after an escape or a colour code.
_WORD_START = r"(?<![\w-])|(?<=\\n)|(?<=\[[mK])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)"
_ISSUED = re.compile(rf"(?:{_WORD_START})(?=[\w.-]{{20}})(?:{_PREFIXED}|{_FORMATS})[\w-]*", re.ASCII)
# The edge of a PEM block, or a line of its body. Whatever a tool has put between those lines is passed over.
_PEM = re.compile(r"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----|[A-Za-z0-9+/]{40,}+={0,2}")
_LAST_LINE = re.compile(r"(?:[\s\d→|:]|\\[rn]){1,16}[A-Za-z0-9+/=]{4,40}(?![^\s\\\"'])")
PEM_GAP = 200  # characters between two lines of a key: a path and a line number, or the headers of an encrypted one
KEY_WIDTHS = 64, 70  # of the lines of a key, in PEM and in OpenSSH's format
_AS_BASE64 = bytes(ord("a" if chr(byte).isalnum() or byte in b"+/" else " ") for byte in range(256))
_SECRET_NAME = re.compile(r"(?i)(?:pass(?:word|wd|phrase)|secret|api_?key|(?:access|auth|api)_?token)$")
_IN_URL = re.compile(r"(://(?P<user>[^\s:/@]{0,100}:)?)(?P<value>[^\s/@]{8,200})(?=@)")
_IN_CURL = re.compile(r" (?:-u|--user) [\"']?(?P<user>[\w.@-]{1,100}:)(?P<value>[^\s\"']{8,200})")
# As in API_KEY_2. Those left out name something about the secret, and not the secret.
_SUFFIX = r"(?:_(?!ID|HASH|SHA|FINGERPRINT|ADDR|FILE|PATH|DIR|UR[LI]|NAME|ARN|RE|PATTERN)[A-Z0-9]{1,12}(?<!ID))?"
_PASSWORD = r"PASS(?:WORD|WD|PHRASE)?|_PWD"
# A whole line as `env` prints it is not code, so its value may hold any sign and need not look random.
_ENV_LINE = re.compile(
    rf"(?=[APST_][A-Z]{{2}})((?:(?:API_?KEY|SECRET(?:_KEY)?|TOKEN){_SUFFIX}|{_PASSWORD})=[\"']?)"
    r"(?![\w.]{1,80}[(\[]|[$%{<(\[/.~^])(?P<value>[^\s\"'`\\]{12,200}+)(?<![,;)])(?=[\"']?(?:\r?$|\\n))",
    re.M,
)
_HARMLESS = re.compile(
    r"(?:(?:[A-Z]?[a-z]{1,14}|[A-Z]{1,14})\d{0,3}(?:[_./:-]+|\Z))+"  # plain words
    r"|[a-z_]+(?:\.\w+)+|\d+|(.)\1+|.*\[secret\].*"  # an attribute, a number, a mask
)
_ASSIGNED = re.compile(
    r"(?=[ABCKPST_akpst?&<-][A-Za-z-]{2})"  # how each name begins; this spares trying them all at every character
    rf"((?P<password>{_PASSWORD})=[\"']?"
    rf"|(?:(?:KEY|TOKEN|SECRET|CREDENTIALS?|_PAT){_SUFFIX}|[?&]key"
    r"|(?i:(?:api|access|secret|private|account)[_-]?key|key-data|secret|token|password|auth))"
    r"\\?[\"']? {0,8}[:=] {0,8}\\?[\"']?"
    r"|(?:Bearer|Authorization: Basic|--(?:api-key|token|secret)|password) |<password>)"
    r"(?P<value>[^\s\"'`\\,;&<>(){}\[\]]{8,})"
)
# A line can hold a secret only if it has one of these, in any case, or a word as long as an issuer's key.
_CLUES = (b"key", b"token", b"secret", b"pass", b"auth", b"bearer", b"credential", b"_pat", b"_pwd", b"://", b"curl")
_LONG_WORD = b"a" * 20
_AS_WORDS = bytes(ord("a" if chr(byte).isalnum() or byte in b"_.-" else " ") for byte in range(256))
_WORD = re.compile(r"[^\s\"'`=,;:()\[\]<>]{7,200}[^\s\"'`=,;:()\[\]<>.]")
NEARBY = 100  # characters on either side of a value; enough for the name that it is assigned to
SIGHTINGS = 5  # a secret is first seen where it is named, and a word seen all over is none
_RUN = re.compile(r"[A-Za-z0-9+/]{12,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DIGITS_AMONG_LETTERS = re.compile(r"[0-9][A-Za-z]{1,20}[0-9]|[0-9][a-z]{0,3}[A-Z][a-z]{0,2}[A-Z]")


def redact(text: str) -> str:
    """`text` with `[secret]` in place of each secret. Give it a whole text: part of a key is not recognised."""
    return mask(text, find_secrets(text), 0, len(text))


def redact_field(key: str, value: str) -> str:
    """Return `key=value` without secrets."""
    return redact(f"{key}={REDACTED if _is_named_secret(key, value) else value}").removeprefix("=")


def redact_value(key: str, value: str) -> str:
    """Return an argument's value without secrets, for a place where its name does not stand beside it as `key=`."""
    if "\n" in value:
        return redact(value)
    field = redact_field(key, value)
    return field.removeprefix(f"{key}=") if field.startswith(f"{key}=") else redact(value)


def _is_named_secret(key: str, value: str) -> bool:
    """Here the value's ends are known and it is no code, so its name alone can mark it."""
    return bool(_SECRET_NAME.search(key)) and " " not in value and len(value) >= 8 and _is_password(value.strip("[]"))


def find_secrets(text: str) -> list[Span]:
    """Where they are, in order and not overlapping. Takes time linear in the text's length."""
    plain = text.encode("ascii", "replace").lower()  # a byte for each character
    may_hold_key = "PRIVATE KEY" in text or b"a" * KEY_WIDTHS[0] in plain.translate(_AS_BASE64)
    found = list(_private_keys(text)) if may_hold_key else []
    for start, end in _lines_with(plain, plain.translate(_AS_WORDS), _LONG_WORD):
        found += (each.span() for each in _ISSUED.finditer(text, start, end))
    for start, end in {line for clue in _CLUES if clue in plain for line in _lines_with(plain, plain, clue)}:
        for pattern, is_secret in (
            (_IN_URL, _is_login),
            (_IN_CURL, _is_login),
            (_ENV_LINE, _is_set),
            (_ASSIGNED, _is_assigned),
        ):
            found += (each.span("value") for each in pattern.finditer(text, start, end) if is_secret(each))
    merged: list[Span] = []
    for start, end in sorted(found):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def mask(text: str, secrets: Sequence[Span], start: int, end: int) -> str:
    """text[start:end], with `[secret]` for whatever of it lies in `secrets`."""
    pieces = []
    for first, last in secrets:
        if first < end and last > start:
            pieces += [text[start:first], REDACTED]
            start = last
    return "".join([*pieces, text[start:end]])


def _lines_with(plain: bytes, searched: bytes, clue: bytes) -> Iterator[Span]:
    end = 0
    while (at := searched.find(clue, end)) >= 0:
        end = plain.find(b"\n", at) + 1 or len(plain)
        yield plain.rfind(b"\n", 0, at) + 1, end


def _private_keys(text: str) -> Iterator[Span]:
    """Either edge is enough, since `head` and `tail` show only one. So are lines of a key's width with no edge."""
    start = end = -PEM_GAP - 1  # of the body that is being read
    is_key = has_body = is_other = False
    full_lines = 0
    for piece in [*_PEM.finditer(text), None]:
        is_near = piece is not None and piece.start() - end <= PEM_GAP
        if piece and is_near and not piece[1] and (is_key or has_body):
            end, has_body, full_lines = piece.end(), True, full_lines + _is_line_of_key(piece[0])
            continue
        if has_body and piece and is_near and piece[1] == "END" and "PRIVATE KEY" in piece[2]:
            yield start, start + len(text[start : piece.start()].rstrip())
        elif has_body and (is_key or (full_lines > 1 and not is_other and not (piece and is_near))):
            last = _LAST_LINE.match(text, end)
            yield start, last.end() if last else end
        if piece:
            is_other = is_near and not is_key and not has_body  # under the edge of a certificate, say
            full_lines = int(_is_line_of_key(piece[0]))
            is_key, has_body = piece[1] == "BEGIN" and "PRIVATE KEY" in piece[2], not piece[1]
            start, end = piece.start() if has_body else piece.end(), piece.end()


def _is_line_of_key(line: str) -> bool:
    return len(line) in KEY_WIDTHS and line != line.lower() and line != line.upper()  # a hash is in one case


def redact_paraphrase(text: str, sources: Sequence[str]) -> str:
    """For a model's own words, which may give a secret of `sources` without the name that showed it to be one."""
    text = redact(text)
    for word in sorted(set(filter(_is_password, _WORD.findall(text))), key=lambda word: (-len(word), word)):
        found = (each for source in sources if word in source for each in re.finditer(re.escape(word), source))
        places = (each.string[max(0, each.start() - NEARBY) : each.end() + NEARBY] for each in islice(found, SIGHTINGS))
        if any(redact(place).count(word) < place.count(word) for place in places):
            text = text.replace(word, REDACTED)
    return text


def _is_login(found: re.Match[str]) -> bool:
    """A password, or a token in the place of the user's name."""
    return _is_password(found["value"]) if found["user"] else _is_random(found["value"])


def _is_set(found: re.Match[str]) -> bool:
    return not _HARMLESS.fullmatch(found["value"])


def _is_assigned(found: re.Match[str]) -> bool:
    if found.string.startswith(("(", "["), found.end()):  # code that fetches the secret
        return False
    return _is_password(found["value"]) if found["password"] else _is_random(found["value"])


def _is_random(value: str) -> bool:
    """A name has its digits in one place, as in `base64Encoder`; a key has them all over."""
    return not value.startswith(("$", "./", "~/")) and any(map(_DIGITS_AMONG_LETTERS.search, _RUN.findall(value)))


def _is_password(value: str) -> bool:
    """As opposed to a variable, or a placeholder such as `changeme`."""
    return value[0] not in "$%{</" and any(map(str.isdigit, value)) and any(map(str.isalpha, value))
