"""The whole command, against a provider that can answer only from its prompt."""

import asyncio
import io
import json
import re
from typing import NamedTuple

import pytest
from aiohttp import web

from evaluation import client
from evaluation.command import main
from tests.evaluation.reader import read_prompt
from tests.support.onward import free_port
from tests.support.reply import Reply

KEY = "plain-words-that-must-stay-secret"
WINDOW = 3000
SMALL = ("--window", WINDOW, "--length", 2, "--conversations", 1)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def arms(self):
        return json.loads(self.out)["arms"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def evaluate(provider, capsys, monkeypatch):
    provider.reply = read_prompt
    monkeypatch.setenv("UPSTREAM_API_KEY", KEY)
    monkeypatch.setenv("ONWARD_TOKENIZER", "estimate")
    monkeypatch.setattr(client, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))

    async def run(*flags):
        arguments = ["--upstream", provider.url, "--model", "scripted", *map(str, SMALL + flags)]
        outcome = Outcome(await asyncio.to_thread(main, arguments), *capsys.readouterr())
        assert KEY not in outcome.out + outcome.err
        return outcome

    return run


def fail(provider, status, message, when=lambda seen: True):
    async def intercept(seen):
        return web.json_response({"error": {"message": message}}, status=status) if when(seen) else None

    provider.intercept = intercept


async def test_the_arms_are_graded_and_billed_for_what_the_provider_saw(evaluate, provider):
    outcome = await evaluate("--yes", "--json", "--length", 3, "--conversations", 2, "--price", 2, 1, 10)

    assert outcome.code == 0
    assert provider.faults == []
    full, truncated, onward = arms = outcome.arms.values()
    assert [arm["answered"] for arm in arms] == [24, 24, 24]
    assert full["correct"] == 24
    answers = [answer for played in truncated["conversations"] for answer in played["answers"]]
    assert all(answer["grade"] != "correct" for answer in answers if answer["depth"] < 0.6)
    assert 0 < truncated["correct"] < onward["correct"]
    assert truncated["repeated"] > 0
    assert full["largest_prompt"] > 3 * WINDOW
    assert 0.8 * WINDOW < truncated["largest_prompt"] <= WINDOW * 7 / 8
    assert onward["largest_prompt"] <= WINDOW * 7 / 8
    assert onward["compactions"] > 0
    assert onward["summary_calls"] == len(provider.summaries) > 0

    billed = provider.seen[1:]  # The first call only checks the upstream.
    assert sum(arm["calls"] for arm in arms) == len(billed)
    assert sum(arm["input_tokens"] for arm in arms) == sum(seen.tokens for seen in billed)
    assert all(seen.headers["authorization"] == f"Bearer {KEY}" for seen in provider.seen)
    assert len({seen.messages[0]["content"] for seen in provider.calls[1:]}) == 6, "trials share a prompt cache"
    for arm in arms:
        cost = 2 * arm["input_tokens"] - arm["cached_tokens"] + 10 * arm["output_tokens"]
        assert arm["dollars"] == pytest.approx(cost / 1e6)
    low, high = map(float, re.findall(r"\$([\d.]+)", outcome.err))
    assert low < sum(arm["dollars"] for arm in arms) < high


async def test_a_model_that_ignores_its_prompt_scores_nothing(evaluate, provider):
    provider.reply = Reply("BCD-1234", cut_off=True)
    outcome = await evaluate("--yes", "--arms", "full")
    assert re.search(r"All questions +0/14 +0%", outcome.out)
    assert "14 wrong answers reached the output cap" in outcome.out
    assert "Expected cost: unknown" in outcome.err
    assert re.search(r"Cost +unknown", outcome.out)


async def test_a_refused_arm_has_no_score_and_truncation_adapts_to_the_providers_count(evaluate, provider):
    provider.window = WINDOW
    provider.skew = 1.4
    outcome = await evaluate("--yes", "--arms", "full", "truncated")
    assert outcome.code == 0
    assert re.search(r"All questions +refused +\d+/14", outcome.out)
    assert re.search(r"Not asked +14 +0", outcome.out)
    assert "Give a smaller --window" in outcome.out


async def test_a_history_that_the_upstream_cuts_silently_is_not_scored_as_full(evaluate, provider, monkeypatch):
    count = provider.count
    monkeypatch.setattr(provider, "count", lambda body: min(count(body), 2000))
    outcome = await evaluate("--yes", "--json", "--arms", "full")
    assert outcome.code == 1
    assert outcome.arms["full"]["accuracy"] is None
    assert "read only 2,000" in outcome.arms["full"]["conversations"][0]["refusal"]


@pytest.mark.parametrize(("stdin", "code"), [(io.StringIO("y\n"), 2), (Terminal("\n"), 1), (Terminal(""), 1)])
async def test_nothing_is_sent_without_consent(evaluate, provider, monkeypatch, stdin, code):
    monkeypatch.setattr("sys.stdin", stdin)
    outcome = await evaluate("--model", "gpt-4o-mini")
    assert outcome.code == code
    assert "Expected cost: from $" in outcome.err
    assert "No call was made" in outcome.err
    assert provider.seen == provider.others == []


async def test_consent_on_a_terminal_starts_the_run_with_the_cap_that_the_model_takes(evaluate, provider, monkeypatch):
    monkeypatch.setattr("sys.stdin", Terminal("y\n"))
    fail(provider, 400, "Use 'max_completion_tokens' instead.", lambda seen: "max_tokens" in seen.body)
    outcome = await evaluate("--arms", "full")
    assert re.search(r"All questions +14/14 100%", outcome.out)


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (401, f"Incorrect API key provided: {KEY}", "Check the API key in UPSTREAM_API_KEY."),
        (404, "The model does not exist", "does not exist. Check --model"),
        (400, "Invalid model", "Invalid model. Check --model"),
        (200, "No such model", "No such model. Check --model"),
    ],
)
async def test_a_bad_key_or_model_costs_one_call(evaluate, provider, status, message, advice):
    fail(provider, status, message)
    outcome = await evaluate("--yes")
    assert (outcome.code, outcome.out, len(provider.seen)) == (1, "", 1)
    assert advice in outcome.err


async def test_a_bad_url_or_key_is_explained(evaluate, provider, monkeypatch):
    for url, code in ((f"http://127.0.0.1:{free_port()}/v1", 1), (f"{provider.root}/wrong", 1), ("nonsense", 2)):
        outcome = await evaluate("--yes", "--upstream", url)
        assert outcome.code == code
        assert "--upstream" in outcome.err
    monkeypatch.setenv("UPSTREAM_API_KEY", f"{KEY}\nmore")
    assert "one line" in (await evaluate("--yes")).err


async def test_a_passing_failure_is_retried(evaluate, provider):
    fail(provider, 503, "Overloaded", lambda seen: len(provider.seen) in (5, 6))
    outcome = await evaluate("--yes", "--json", "--arms", "full")
    assert outcome.arms["full"]["correct"] == 14


async def test_a_failure_in_mid_run_keeps_the_results_so_far(evaluate, provider):
    def is_onwards_last_question(seen):
        trials = {call.messages[0]["content"] for call in provider.calls[1:]}
        return len(trials) == 2 and "17 plus 26" in seen.text and "good morning" in seen.text

    fail(provider, 401, f"The key {KEY} was revoked", is_onwards_last_question)
    outcome = await evaluate("--yes", "--json", "--arms", "full", "onward", "--conversations", 2)

    assert outcome.code == 1
    assert "was revoked" in json.loads(outcome.out)["stopped"]
    full, onward = outcome.arms.values()
    assert (full["correct"], full["not_asked"]) == (14, 10)
    assert (onward["answered"], onward["not_asked"]) == (13, 11)
    assert onward["prunes"] + onward["compactions"] > 0


async def test_a_reply_that_ends_in_half_a_character_does_not_end_the_run(evaluate, provider):
    async def intercept(seen):
        return web.json_response({"choices": [{"message": {"role": "assistant", "content": "Sure \ud83d"}}]})

    provider.intercept = intercept
    outcome = await evaluate("--yes", "--json", "--arms", "truncated")
    assert outcome.code == 0
    assert outcome.arms["truncated"]["answered"] == 14
