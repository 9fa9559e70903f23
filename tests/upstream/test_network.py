"""A company's certificates and proxies."""

import asyncio
import ssl
import subprocess

import pytest
from aiohttp import web

from onward.upstream.address import Address
from onward.upstream.client import Upstream, UpstreamError
from onward.upstream.network import CERTIFICATE_VARIABLES, find_proxy


@pytest.mark.parametrize(
    ("entry", "url", "is_exempt"),
    [
        ("10.0.0.0/8", "http://10.1.2.3:8000", True),
        ("10.0.0.0/8", "http://11.1.2.3", False),
        ("fd00::/8", "http://[fd00::1]:8000", True),
        ("gpu:8000", "http://gpu:8000", True),
        ("gpu:8000", "http://gpu:8001", False),
        ("gpu:443", "https://GPU", True),
        ("*.corp.test", "https://a.b.corp.test", True),
        (".corp.test", "https://corp.test", True),
        ("corp.test", "https://notcorp.test", False),
        ("*", "https://a.test", True),
        ("bad:port", "https://a.test", False),
        ("", "http://localhost:1", True),
    ],
)
def test_no_proxy_exempts_addresses_ranges_domains_and_ports(monkeypatch, entry, url, is_exempt):
    monkeypatch.setenv("ALL_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", f"other.test, {entry}")
    assert find_proxy(Address.parse(url)) == (None if is_exempt else "http://proxy.test:3128")


async def status(url):
    upstream = Upstream(Address.parse(url), 5)
    try:
        response = await upstream.send("GET", url, [], b"")
        await response.aclose()
        return response.status_code
    finally:
        await upstream.close()


async def test_a_private_authority_is_trusted_by_each_variable_and_its_absence_names_them(tmp_path, monkeypatch):
    made = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=mock -keyout key -out ca"
    )
    subprocess.run(["openssl", *made.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    runner = web.AppRunner(web.Application())
    secure.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=secure).start()
    url = f"https://127.0.0.1:{runner.addresses[0][1]}"
    with pytest.raises(UpstreamError, match=r"not trusted.*NODE_EXTRA_CA_CERTS"):
        await status(url)
    for name in CERTIFICATE_VARIABLES:
        with monkeypatch.context() as patch:
            patch.setenv(name, str(tmp_path / "ca"))
            assert await status(url) == 404
    await runner.cleanup()


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
async def test_a_proxy_gets_the_call_and_a_dead_one_is_named(monkeypatch, scheme):
    asked = []

    async def answer(reader, writer):
        if scheme != "http":
            for reply in (b"\x05\x00", b"\x05\x00\x00\x01" + bytes(6)):
                asked.append(await reader.read(300))
                writer.write(reply)
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        assert await status("http://model.test/v1") == 204 and b"model.test" in b"".join(asked)
    with pytest.raises(UpstreamError, match=r"through a proxy.*NO_PROXY"):
        await status("http://model.test/v1")
