"""The certificates and the proxy that the agent itself would have used."""

from __future__ import annotations

import contextlib
import ipaddress
import logging
import os
import ssl
import sys
import urllib.request
from urllib.parse import urlsplit

import certifi

from onward.upstream.address import Address, is_loopback

log = logging.getLogger("onward")
# OpenSSL's, Node's, those of requests and curl, Codex's and AWS's. Each names a file of certificates.
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("CODEX_CA_CERTIFICATE", "AWS_CA_BUNDLE"),
)
PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")


def trusted() -> ssl.SSLContext:
    """The system's certificates, the public ones, and those that the variables name."""
    if sys.platform == "linux":  # here truststore would read the same files, and again for each connection
        context = ssl.create_default_context()
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    for name in filter(os.environ.get, CERTIFICATE_VARIABLES):
        try:
            context.load_verify_locations(os.path.expanduser(os.environ[name]))
        except OSError as error:
            log.warning("%s is passed over, since it names no file of certificates: %s", name, error.strerror)
    return context


def proxy_for(address: Address) -> str | None:
    """The URL of the proxy for it. This machine is never reached through one."""
    proxies, url = urllib.request.getproxies(), urlsplit(address.origin)
    port = url.port or (443 if url.scheme == "https" else 80)
    is_exempt = any(_exempts(entry, address.host, port) for entry in proxies.get("no", "").replace(",", " ").split())
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_exempt or is_loopback(address.host) or urllib.request.proxy_bypass(address.host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, an address, a range of them or a domain, and may have a port."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    with contextlib.suppress(ValueError):
        named = urlsplit(entry if "://" in entry else f"//{entry}")
        domain = (named.hostname or "").lstrip("*.")
        return named.port in (None, port) and (entry == "*" or host == domain or host.endswith(f".{domain}"))
    return False
