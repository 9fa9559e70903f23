"""Asks whether an address is a running Onward, and where that proxy sends calls. No provider's key is ever sent."""

from __future__ import annotations

import contextlib
import http.client
from enum import Enum
from typing import Any, NamedTuple

from onward.json_codec import try_decode_json
from onward.server.path_token import token_path_prefix
from onward.settings import Settings
from onward.upstream.address import Address, is_loopback

# A proxy that is busy with a large history may be slow to answer. A host elsewhere should not hold up a command.
LOCAL_TIMEOUT_SECONDS = 5.0
REMOTE_TIMEOUT_SECONDS = 1.0
MAX_REPLY_BYTES = 1 << 20


class PortState(Enum):
    """What answers on the service's port. A value completes the sentence "The service is ..."."""

    SERVICE = "running"
    NOTHING = "not running"
    OTHER_PROXY = "not running, and an Onward with other settings has its port"


class _Answer(NamedTuple):
    status: int
    server: str
    body: bytes


def is_onward(address: Address, token_prefix: str = "") -> bool:
    """Return whether Onward answers at an address, and accepts any access token that is given as the start of a path.

    Onward serves plain HTTP, so no HTTPS address is ever asked.
    """
    answer = None if address.uses_tls else _get(address, f"{token_prefix}/onward/health", {})
    return answer is not None and answer.server == "onward"


def probe_service(settings: Settings) -> PortState:
    """Return what answers on the port in the service's settings. Only the service accepts their access token."""
    address = local_address(settings.port)
    if not is_onward(address):
        return PortState.NOTHING
    if settings.access_token and not is_onward(address, token_path_prefix(settings.access_token)):
        return PortState.OTHER_PROXY
    return PortState.SERVICE


def fetch_upstreams(address: Address, admin_token: str | None = None) -> dict[str, Any]:
    """Return a running proxy's reply to `GET /onward/upstreams`, which is empty if the proxy will not say."""
    answer = _get(address, "/onward/upstreams", {"X-Onward-Token": admin_token} if admin_token else {})
    reply = try_decode_json(answer.body) if answer and answer.status == http.HTTPStatus.OK else None
    return reply if isinstance(reply, dict) else {}


def _get(address: Address, path: str, headers: dict[str, str]) -> _Answer | None:
    timeout = LOCAL_TIMEOUT_SECONDS if is_loopback(address.host) else REMOTE_TIMEOUT_SECONDS
    try:
        with contextlib.closing(http.client.HTTPConnection(address.host, address.port, timeout)) as connection:
            connection.request("GET", path, headers=headers)
            with connection.getresponse() as response:
                return _Answer(response.status, response.getheader("server", ""), response.read(MAX_REPLY_BYTES))
    except (OSError, UnicodeError, http.client.HTTPException):
        return None


def local_address(port: int) -> Address:
    """Return the address of a proxy on this machine."""
    return Address.parse(f"http://127.0.0.1:{port}")


def parse_local_url(url: object) -> Address | None:
    """Return a base URL's address if a proxy on this machine could have it."""
    try:
        address = Address.parse(str(url))
    except ValueError:
        return None
    return address if is_loopback(address.host) and not address.uses_tls else None
