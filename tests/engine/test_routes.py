"""Routes, log-in tokens, and the proxy that would be its own upstream."""

import pytest

from onward.engine.routes import check_not_own_upstream
from onward.errors import SettingError
from onward.settings import load_settings
from tests.support.provider import Provider
from tests.support.proxy import Proxy, new_conversation

CLAUDE_LOGIN = {"authorization": "Bearer sk-ant-oat01-a", "x-api-key": ""}
CHATGPT_LOGIN = {"authorization": "Bearer opaque", "chatgpt-account-id": "a"}
TOKEN = {"x-onward-token": "token"}


@pytest.mark.parametrize(("api", "headers"), [("messages", CLAUDE_LOGIN), ("responses", CHATGPT_LOGIN)])
async def test_no_summary_is_asked_for_with_a_login_token_while_an_api_key_still_gets_one(
    proxy, provider, api, headers
):
    await proxy.work_until(new_conversation(40, api=api), "compact", headers)
    await proxy.work(new_conversation(9, api=api), 1, headers | {"x-onward-compact": "now"})
    assert not provider.summaries
    await proxy.work(new_conversation(9, api=api), 1, {"x-onward-compact": "now"})
    assert provider.summaries


async def test_two_logins_share_no_session_on_a_plain_server(proxy):
    conversation = new_conversation(40, api="messages")
    await proxy.work_until(conversation, "compact", CLAUDE_LOGIN | {"x-session-id": "s"})
    other = CLAUDE_LOGIN | {"authorization": "Bearer sk-ant-oat01-b", "x-session-id": "s"}
    [answer] = await proxy.work(conversation, 1, other)
    assert "compact" in answer.action


async def test_a_routes_summaries_use_its_own_key_and_no_other_key_reaches_it(proxies, provider):
    async with Provider() as routed:
        routes = {"keyed": {"upstream": routed.root, "summary_api_key": "sk-route"}, "plain": {"upstream": routed.root}}
        proxy = await proxies(routes=routes, access_token="token", api_key="sk-main", summary_api_key="sk-main-2")
        for name in routes:
            client = Proxy(f"{proxy.root}/routes/{name}", proxy.engine)
            conversation = new_conversation(9, f"Work on {name}.", api="messages")
            await client.work(conversation, 1, CLAUDE_LOGIN | TOKEN | {"x-onward-compact": "now"})
    assert [seen.headers["x-api-key"] for seen in routed.summaries] == ["sk-route"]
    assert "sk-main" not in str([seen.headers for seen in routed.seen + routed.others])
    assert not provider.seen


async def test_routes_follow_the_file_and_survive_a_bad_edit(proxies, provider, tmp_path):
    file = tmp_path / "onward.toml"
    file.write_text("[routes]\n")
    proxy = await proxies(config=file, upstream=None)
    client = Proxy(f"{proxy.root}/routes/mine", proxy.engine)
    assert (await client.send(new_conversation())).status == 404
    route = f'[routes.mine]\nupstream = "{provider.url}"\n'
    for text in (route, "[routes", route.replace(provider.url, "http://127.0.0.1:9") + 'summary_api_key = "k"\n'):
        file.write_text(text)
        assert (await client.send(new_conversation())).ok


@pytest.mark.parametrize(
    ("host", "upstream", "is_own"),
    [
        ("127.0.0.1", "http://127.0.0.1:8787/v1", True),
        ("127.0.0.1", "http://LOCALHOST:8787", True),
        ("127.0.0.1", "http://0.0.0.0:8787", True),
        ("127.0.0.1", "http://[::ffff:127.0.0.1]:8787", True),
        ("0.0.0.0", "http://127.0.0.5:8787", True),
        ("127.0.0.1", "http://127.0.0.1:8788", False),
        ("127.0.0.1", "http://127.0.0.5:8787", False),
    ],
)
def test_a_proxy_refuses_to_be_its_own_upstream_under_any_name(host, upstream, is_own):
    for flags in ({"upstream": upstream}, {"summary_upstream": upstream}, {"routes": {"a": {"upstream": upstream}}}):
        settings = load_settings(flags | {"host": host}, {})
        if is_own:
            with pytest.raises(SettingError, match="own address"):
                check_not_own_upstream(settings)
        else:
            check_not_own_upstream(settings)
