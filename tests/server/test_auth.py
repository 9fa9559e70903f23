"""Who may spend a key that Onward holds, and where a request can go."""

import aiohttp
import pytest
from yarl import URL

from onward.errors import SettingError
from onward.server.auth import check_exposure
from onward.settings import load_settings
from tests.support.provider import Provider
from tests.support.proxy import new_conversation


@pytest.mark.parametrize("key", ["api_key", "summary_api_key"])
def test_a_held_key_needs_an_access_token_beyond_loopback(key):
    check_exposure(load_settings({"host": "0.0.0.0"}, {}))
    check_exposure(load_settings({"host": "0.0.0.0", key: "held", "access_token": "token"}, {}))
    with pytest.raises(SettingError, match="access_token"):
        check_exposure(load_settings({"host": "0.0.0.0", key: "held"}, {}))


async def test_the_held_key_replaces_the_callers(proxies, provider):
    proxy = await proxies(api_key="held")
    assert (await proxy.send(new_conversation(40), {"x-api-key": "other"})).ok
    assert {seen.headers["authorization"] for seen in provider.seen + provider.others} == {"Bearer held"}
    assert not any("x-api-key" in seen.headers for seen in provider.seen)


async def test_the_access_token_is_required_and_never_forwarded(proxies, provider):
    proxy = await proxies(access_token="open-sesame")
    assert ((await proxy.send(new_conversation())).status, provider.seen) == (401, [])
    assert (await proxy.send(new_conversation(), key="open-sesame")).ok
    assert (await proxy.send(new_conversation(), {"x-onward-token": "open-sesame"}, key="own")).ok
    assert [seen.headers.get("authorization") for seen in provider.seen] == [None, "Bearer own"]
    assert not any("open-sesame" in str(seen.headers) for seen in provider.seen + provider.others)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://page.example"}, 403),
        ({"origin": "http://localhost.page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "page.example"}, 403),
        ({"host": "page.example", "origin": "http://page.example"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"origin": "http://localhost:3000"}, 200),
        ({"host": "localhost:8787"}, 200),
        ({"host": "[::1]:8787"}, 200),
    ],
)
async def test_a_foreign_page_cannot_spend_the_held_key(proxies, provider, headers, status):
    proxy = await proxies(api_key="held")
    assert (await proxy.send(new_conversation(), headers)).status == status
    assert bool(provider.seen) == (status == 200)


async def test_without_a_held_key_any_origin_is_relayed(proxy):
    assert (await proxy.send(new_conversation(), {"origin": "https://page.example", "host": "onward.example"})).ok


async def test_no_request_chooses_the_upstream_host(proxy, provider):
    async with Provider() as other, aiohttp.ClientSession() as http:
        authority = other.root.removeprefix("http://")
        for path in (f"//{authority}/v1/models", f"/@{authority}/v1/models", "/v1/models"):
            headers = {"host": authority, "x-forwarded-host": authority}
            (await http.get(URL(proxy.root + path, encoded=True), headers=headers)).release()
        (await http.get(other.url + "/models", proxy=proxy.root)).release()
        assert (len(provider.others), other.others) == (4, [])


@pytest.mark.parametrize("path", ["/v1/../admin", "/v1/%2e%2E/admin", "/v1/..%2fadmin", "/v1/..%5cadmin"])
async def test_a_path_cannot_climb_out_of_the_upstreams_own(proxy, provider, path):
    async with aiohttp.request("GET", URL(proxy.root + path, encoded=True)) as response:
        assert (response.status, provider.others) == (400, [])
