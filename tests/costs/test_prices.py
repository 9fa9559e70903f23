import subprocess
import sys

import pytest

from onward.adapters.usage import Usage
from onward.costs.prices import PriceList, Prices
from onward.errors import SettingError
from onward.settings import load_settings

GATEWAY = "http://127.0.0.1:4000"


def configured(tmp_path, text):
    (tmp_path / "onward.toml").write_text(f"[prices]\n{text}")
    return PriceList(load_settings({"config": tmp_path / "onward.toml"}, {}).prices_for)


@pytest.mark.parametrize(
    ("model", "upstream", "asked", "read", "miss", "seconds"),
    [
        ("claude-opus-4-6", "https://api.anthropic.com", 300, 0.1, 1.25, 300),
        ("claude-opus-5-5", "https://api.anthropic.com", 3600, 0.05, 2, 3600),
        ("claude-fable-5-1[1m]", GATEWAY, 0, 0.025, 1, 0),
        ("anthropic/claude-opus-4.6:nitro", GATEWAY, 300, 0.1, 1.25, 300),
        ("us.anthropic.claude-opus-4-6-v1", GATEWAY, 300, 0.1, 1.25, 300),
        ("gpt-5.4", "https://api.openai.com", None, 0.1, 1, 1800),
        ("gpt-6.1-sol", GATEWAY, None, 0.05, 1.25, 1800),
        ("gpt-6.1-sol", GATEWAY, 43200, 0.05, 2.5, 43200),
        ("gemini-3.1-pro-preview", "https://generativelanguage.googleapis.com", None, 0.1, 1, 300),
        ("deepseek-v4-pro", "https://api.deepseek.com", None, 0.033, 1, 7200),
    ],
)
def test_the_table_agrees_with_the_vendors_pages(model, upstream, asked, read, miss, seconds):
    prices = PriceList().lookup(model, upstream, "chat", asked)
    assert (prices.read, prices.miss, prices.cache_seconds) == (pytest.approx(read, abs=0.001), miss, seconds)
    assert prices.source == "table"
    assert prices.dollars > 0


def test_a_long_prompt_pays_the_surcharge_on_all_its_tokens():
    prices = PriceList().lookup("gpt-5.4", GATEWAY)
    assert prices.cost(Usage(272_000, 200_000, 1000)) == 72_000 + 20_000 + 6000
    assert prices.cost(Usage(300_000, 200_000, 1000)) == 2 * (100_000 + 20_000) + 1.5 * 6000


def test_a_new_version_takes_the_price_of_the_one_before():
    new = PriceList().lookup("claude-sonnet-4-9-20270101", GATEWAY)
    listed = PriceList().lookup("claude-sonnet-4-6", GATEWAY)
    assert (new.dollars, new.source, listed.source) == (listed.dollars, "family", "table")


def test_writes_are_priced_by_their_lifetime():
    assert Prices().cost(Usage(1000, 500, 10, written=400, written_long=100)) == 100 + 50 + 375 + 200 + 50


@pytest.mark.parametrize("model", ["gpt-oss-20b", "deepseek-r1:8b", "my-model", "\0\ud800"])
def test_a_model_that_may_run_locally_has_default_ratios_and_no_money(model):
    prices = PriceList().lookup(model, GATEWAY, "chat")
    assert (prices.read, prices.miss, prices.output, prices.dollars, prices.source) == (0.1, 1, 5, None, "default")


def test_an_unknown_model_behind_anthropics_api_pays_for_writes():
    assert PriceList().lookup("new-model", GATEWAY, "messages", 3600).miss == 2


def test_without_a_cache_every_token_is_plain_input():
    prices = PriceList().lookup("claude-opus-4-6", GATEWAY).without_cache()
    assert prices.cost(prices.expected_usage(1000, 900)) == 1000


async def test_settings_beat_the_table_and_leave_the_other_ratios(tmp_path):
    prices = configured(tmp_path, '"GPT-*" = { input = 1, cache_read = 0.5, cache_seconds = 60 }\n"*" = { input = 0 }')
    found = await prices.lookup_async("gpt-5.4", GATEWAY)
    assert (found.dollars, found.read, found.output, found.cache_seconds, found.source) == (1, 0.5, 6, 60, "settings")
    assert prices.lookup("gpt-5.4", GATEWAY, "chat", 1800).cache_seconds == 1800
    assert prices.lookup("free").dollars == 0


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("m = 3", "entry 'm' takes input, output"),
        ("gpt-5.4 = { input = 1 }", "put a name with a dot in quotes"),
        ("m = { output = 1 }", "needs `input`"),
        ("m = { input = -1 }", "must be a number"),
        ("m = { input = nan }", "must be a number"),
        ('policy = "save"', "is a setting, not a model"),
    ],
)
def test_a_bad_price_is_named(tmp_path, text, complaint):
    with pytest.raises(SettingError, match=complaint):
        configured(tmp_path, text)


def test_the_table_is_not_imported_at_start():
    code = "import sys, onward.server.app; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
