from tests.support.proxy import new_conversation


async def test_a_learned_limit_is_shown_and_cleared(cli, proxies, provider):
    proxy = await proxies(context_window=None)
    await proxy.send(new_conversation(40))
    store = ("--store", proxy.engine.settings.store)
    [shown] = (await cli("doctor", "--upstream", provider.url, *store, "--json")).json["learned"]
    assert (shown["model"], shown["total"], shown["source"]) == ("scripted", provider.window, "stated in an error")
    assert "16,384" in (await cli("limits", *store)).out
    assert "1 model" in (await cli("limits", "--clear", *store)).out
    assert not await proxy.engine.store.load_limits()
