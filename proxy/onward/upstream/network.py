"""Reaching the upstream with the certificates and the proxy that the agent itself would have used.

On a company's network, each agent is set up through the variables of its own runtime. Onward reads all of them, so that
putting it in front of an agent needs no further setup.
"""

from __future__ import annotations

import contextlib
import ipaddress
import logging
import os
import socket
import ssl
import sys
import urllib.request
from collections.abc import Mapping
from urllib.parse import urlsplit

import certifi

from onward.upstream.address import Address, is_loopback

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

log = logging.getLogger("onward")

# Each of these names a file of certificates.
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
    "AWS_CA_BUNDLE",
)
PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")


def create_ssl_context() -> ssl.SSLContext:
    """Return a context that trusts the system's certificates, the public ones, and any that the variables name."""
    if sys.platform == "linux":  # Here truststore would read the same files, and again for each connection.
        context = ssl.create_default_context()
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    for name in filter(os.environ.get, CERTIFICATE_VARIABLES):
        try:
            context.load_verify_locations(os.path.expanduser(os.environ[name]))
        except OSError as error:
            log.warning("ignoring %s, which does not name a readable certificate file: %s", name, error.strerror)
    return context


def find_proxy(address: Address) -> str | None:
    """Return the URL of the proxy for an upstream, or None. This machine is never reached through a proxy."""
    proxies = urllib.request.getproxies()
    url = urlsplit(address.origin)
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_loopback(address.host):
        return None
    no_proxy_entries = proxies.get("no", "").replace(",", " ").split()
    if any(_matches_no_proxy(entry, address.host, address.port) for entry in no_proxy_entries):
        return None
    if urllib.request.proxy_bypass(address.host):  # This knows the system settings of macOS and Windows.
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _matches_no_proxy(entry: str, host: str, port: int | None) -> bool:
    """Return whether an entry of NO_PROXY covers a host. It is `*`, an address, a range or a domain, with any port."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    try:
        url = urlsplit(entry if "://" in entry else f"//{entry}")
        if url.port not in (None, port):
            return False
    except ValueError:
        return False
    domain = (url.hostname or "").lstrip("*.")
    return entry == "*" or host == domain or host.endswith(f".{domain}")


def leads_to_listener(address: Address, host: str, port: int) -> bool:
    """Return whether a connection to an upstream would arrive at a socket that listens on this host and port."""
    if address.port != port:
        return False
    listening = _resolve(host)
    for ip in _resolve(address.host):
        target = ip
        if ip.is_unspecified:  # As a destination, the wildcard address means loopback.
            target = ipaddress.ip_address("127.0.0.1" if ip.version == 4 else "::1")
        listens_everywhere = any(own.is_unspecified and own.version == target.version for own in listening)
        if target in listening or (listens_everywhere and _is_own_ip(target)):
            return True
    return False


def _resolve(host: str) -> set[IpAddress]:
    """Return a host's addresses. A name that cannot be resolved has none."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return set()
    addresses = (ipaddress.ip_address(socket_address[0]) for *_, socket_address in found)
    return {getattr(ip, "ipv4_mapped", None) or ip for ip in addresses}


def _is_own_ip(ip: IpAddress) -> bool:
    """Return whether an address belongs to this machine, which is so if a socket can be bound to it."""
    try:
        with socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(ip), 0))
    except OSError:
        return False
    return True


def is_sent_through_proxy(host: str, variables: Mapping[str, str]) -> bool:
    """Return whether a client with these variables may send its requests for a host to an HTTP proxy."""
    given = {name.upper(): value for name, value in sorted(variables.items()) if value}  # Lower case wins.
    if not given.keys() & {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"}:
        return False
    entries = given.get("NO_PROXY", "").replace(",", " ").split()
    return not any(_matches_no_proxy(entry, host, None) for entry in entries)
