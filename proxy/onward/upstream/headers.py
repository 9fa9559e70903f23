"""Which headers cross the proxy, and which of them are credentials."""

from __future__ import annotations

import hmac
from collections.abc import Collection, Iterable
from urllib.parse import parse_qs

Headers = list[tuple[bytes, bytes]]  # Pairs of a name in lower case and a value, as in ASGI.

# These describe the bytes of a body, and are untrue once it has been rewritten or decoded.
BODY_HEADERS = (b"content-encoding", b"content-md5", b"content-digest", b"repr-digest")
TOKEN_HEADER = b"x-onward-token"

_HOP_BY_HOP_HEADERS = frozenset(
    {
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
_UNFORWARDED_HEADERS = (b"host", b"content-length", b"expect")
# `deflate` is left out, because servers disagree on its format.
_DECODABLE_ENCODINGS = (b"gzip", b"zstd", b"identity")
_GATEWAY_CREDENTIAL_SUFFIXES = (
    b"-authorization",
    b"auth-token",
    b"access-token",
    b"api-token",
    b"apikey",
    b"virtual-key",
)
_BEARER_PREFIX = "bearer "
_AWS_SIGNATURE_PREFIX = "AWS4-"


def get_header(headers: Headers, name: bytes) -> str:
    """Return the first value of a header, or an empty string."""
    for header_name, value in headers:
        if header_name == name:
            return value.decode(errors="replace").strip()
    return ""


def without_headers(headers: Headers, *names: bytes) -> Headers:
    """Return the headers other than the named ones."""
    return [(name, value) for name, value in headers if name not in names]


# Forwarding


def end_to_end_headers(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return the headers that a proxy may pass on, which are all that do not concern a single connection."""
    lowered = [(name.lower(), value) for name, value in headers]
    named_by_connection = {
        token.strip().lower() for name, value in lowered if name == b"connection" for token in value.split(b",")
    }
    return [
        (name, value) for name, value in lowered if name not in _HOP_BY_HOP_HEADERS and name not in named_by_connection
    ]


def forwardable_headers(headers: Headers) -> Headers:
    """Return the client's headers that go upstream: not Onward's own, nor any that the transport sets."""
    return [
        (name, value)
        for name, value in end_to_end_headers(headers)
        if name not in _UNFORWARDED_HEADERS and not name.startswith(b"x-onward-")
    ]


def with_decodable_encodings(headers: Headers) -> Headers:
    """Limit Accept-Encoding to what Onward can decode, since it has to read the reply."""
    return [(name, _keep_decodable(value) if name == b"accept-encoding" else value) for name, value in headers]


def _keep_decodable(accepted: bytes) -> bytes:
    kept = [entry for entry in accepted.split(b",") if entry.partition(b";")[0].strip().lower() in _DECODABLE_ENCODINGS]
    return b",".join(kept).strip() or b"identity"


# Reading credentials


def is_credential_header(name: bytes) -> bool:
    """Return whether a header carries the provider's own credential, as opposed to that of a gateway on the way."""
    return name == b"authorization" or name.endswith((b"api-key", b"subscription-key"))


def is_aws_signed(headers: Headers) -> bool:
    """Return whether a request bears an AWS signature."""
    return get_header(headers, b"authorization").startswith(_AWS_SIGNATURE_PREFIX)


def find_credentials(headers: Headers, query: str = "") -> list[str]:
    """Return the provider credentials in a request, sorted, and in the same form whichever header they came in."""
    secrets = {_extract_secret(value) for name, value in headers if is_credential_header(name)}
    if "key=" in query:
        for name, values in parse_qs(query).items():
            if name.endswith("key"):
                secrets.update(values)
    return sorted(filter(None, secrets))


def find_gateway_credentials(headers: Headers, configured_names: Collection[str]) -> list[str]:
    """Return the secrets in other headers, which tell a gateway's users apart."""
    secrets = set()
    for name, value in headers:
        if is_credential_header(name) or name in _HOP_BY_HOP_HEADERS:
            continue
        if name.endswith(_GATEWAY_CREDENTIAL_SUFFIXES) or name.decode("latin-1") in configured_names:
            secrets.add(_extract_secret(value))
    return sorted(filter(None, secrets))


def bears_token(headers: Headers, token: str) -> bool:
    """Return whether a request offers one of Onward's own tokens, as its API key or in X-Onward-Token."""
    offered = [get_header(headers, TOKEN_HEADER), *find_credentials(headers)]
    return any(hmac.compare_digest(secret.encode(), token.encode()) for secret in offered)


def _extract_secret(header_value: bytes) -> str:
    """Return the part of a credential header that identifies the caller, and is the same on every call."""
    value = header_value.decode("latin-1").strip()
    if value[: len(_BEARER_PREFIX)].lower() == _BEARER_PREFIX:
        return value[len(_BEARER_PREFIX) :].strip()
    if value.startswith(_AWS_SIGNATURE_PREFIX):
        key_id = value.partition("Credential=")[2].partition("/")[0]
        return "\0" + key_id  # The id is no secret, and the NUL keeps anyone from offering it as an API key.
    return value


# Replacing credentials


def without_query_key(query: str) -> str:
    """Remove Gemini's `key` parameter from a query."""
    return "&".join(pair for pair in query.split("&") if not pair.startswith("key="))


def with_api_key(headers: Headers, key: str, usual_header: bytes = b"") -> Headers:
    """Replace a request's credentials with `key`, in the header that its API expects.

    `usual_header` is the adapter's `api_key_header`, for when the request's own headers do not show which that is.
    """
    key_header = _choose_key_header({name for name, _ in headers}, usual_header)
    key_value = key.encode()
    if key_header == b"authorization":
        key_value = b"Bearer " + key_value
    kept = [(name, value) for name, value in headers if not is_credential_header(name)]
    return [*without_headers(kept, b"x-amz-security-token"), (key_header, key_value)]


def _choose_key_header(present: set[bytes], usual_header: bytes) -> bytes:
    if b"api-key" in present:  # Azure
        return b"api-key"
    if b"x-goog-api-key" in present or (usual_header == b"x-goog-api-key" and b"authorization" not in present):
        return b"x-goog-api-key"
    if b"anthropic-version" in present and not usual_header:
        return b"x-api-key"
    return b"authorization"
