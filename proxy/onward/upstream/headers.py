"""Which headers cross the proxy, and which of them are credentials."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from urllib.parse import parse_qs

Headers = list[tuple[bytes, bytes]]  # names in lower case

_HOP_BY_HOP = frozenset(
    {
        *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
        *(b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    }
)
_NOT_FORWARDED = (b"host", b"content-length", b"expect")
BODY_HEADERS = (b"content-encoding", b"content-md5", b"content-digest", b"repr-digest")  # untrue of a rewritten one
_GATEWAY_ENDINGS = (b"-authorization", b"auth-token", b"access-token", b"api-token", b"apikey", b"virtual-key")
_DECODABLE = (b"gzip", b"deflate", b"zstd", b"identity")


def get_header(headers: Headers, name: bytes) -> str:
    for each, value in headers:
        if each == name:
            return value.decode(errors="replace").strip()
    return ""


def without_headers(headers: Headers, *names: bytes) -> Headers:
    return [header for header in headers if header[0] not in names]


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    named = {token.strip().lower() for name, value in lowered if name == b"connection" for token in value.split(b",")}
    return [header for header in lowered if header[0] not in _HOP_BY_HOP and header[0] not in named]


def forwardable_headers(headers: Headers) -> Headers:
    kept = without_headers(end_to_end(headers), *_NOT_FORWARDED)
    return [header for header in kept if not header[0].startswith(b"x-onward-")]


def with_decodable_encodings(headers: Headers) -> Headers:
    """Accepts only the encodings that Onward can decode, since it must read the reply."""

    def decodable(value: bytes) -> bytes:
        codings = [coding for coding in value.split(b",") if coding.partition(b";")[0].strip().lower() in _DECODABLE]
        return b",".join(codings).strip() or b"identity"

    return [(name, decodable(value) if name == b"accept-encoding" else value) for name, value in headers]


def is_credential(name: bytes) -> bool:
    """The provider's own, as opposed to that of a gateway on the way."""
    return name == b"authorization" or name.endswith((b"api-key", b"subscription-key"))


def find_gateway_credentials(headers: Headers, configured: Collection[str]) -> list[str]:
    """The secrets in other headers, which tell a gateway's users apart."""
    named = ((name, value) for name, value in headers if not is_credential(name) and name not in _HOP_BY_HOP)
    values = (value for name, value in named if name.endswith(_GATEWAY_ENDINGS) or name.decode("latin-1") in configured)
    return find_credentials([(b"authorization", value) for value in values])


def find_credentials(headers: Headers, query: str = "") -> list[str]:
    """The secrets that a request bears, the same whichever header they came in."""
    values = (value.decode("latin-1").strip() for name, value in headers if is_credential(name))
    secrets = {value[7:].strip() if value[:7].lower() == "bearer " else _without_signature(value) for value in values}
    if "key=" in query:
        secrets.update(value for name, found in parse_qs(query).items() if name.endswith("key") for value in found)
    return sorted(filter(None, secrets))


def is_aws_signed(headers: Headers) -> bool:
    """For AWS."""
    return get_header(headers, b"authorization").startswith("AWS4-")


def _without_signature(value: str) -> str:
    """Only the id of the key is the same on every call. The NUL keeps anyone from offering that as a key."""
    return "\0" + value.partition("Credential=")[2].partition("/")[0] if value.startswith("AWS4-") else value


def without_query_key(query: str) -> str:
    return "&".join(pair for pair in query.split("&") if not pair.startswith("key="))


def with_api_key(headers: Headers, key: str, usual: bytes = b"") -> Headers:
    """`key` in place of the request's credentials, in the header that its API expects."""
    names = {name for name, _ in headers}
    headers = without_headers(headers, b"x-amz-security-token")
    if b"api-key" in names:
        credential = (b"api-key", key.encode())
    elif b"x-goog-api-key" in names or (usual == b"x-goog-api-key" and b"authorization" not in names):
        credential = (b"x-goog-api-key", key.encode())
    elif b"anthropic-version" in names and not usual:
        credential = (b"x-api-key", key.encode())
    else:
        credential = (b"authorization", b"Bearer " + key.encode())
    return [*(header for header in headers if not is_credential(header[0])), credential]
