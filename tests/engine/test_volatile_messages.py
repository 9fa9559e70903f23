"""A client that inserts or rewrites messages on each call keeps its summaries, its checkpoints and its cache."""

import json
import random
from dataclasses import replace

import pytest

import onward
from onward.adapters import detect_adapter
from onward.adapters.request import parse_body
from onward.core.clients.sliding_window import SlidingWindowDetector
from onward.core.clients.stable_history import PLACEHOLDER_TEXT
from onward.core.clients.volatility import Volatility, VolatilityDetector
from tests.support import samples
from tests.support.client import post
from tests.support.conversation import Conversation, Result, TextTurn
from tests.support.planner import history_of
from tests.support.reply import Call, Reply
from tests.support.rules import OrderingRules
from tests.support.samples import prose

WINDOW = 6000
TURNS = 36
NAMED = {"x-session-id": "chat"}
NOTE = "[Keep the mood of a rainy harbour town.]"


def clock(call):
    return f"The time is 10:{call:02}."


def passages(call):
    return f"Passage {call}: {prose(60, ('passage', call))}"


def latest_question(turns):
    return max(index for index, turn in enumerate(turns) if isinstance(turn, TextTurn))


def inserted(role, write, find_place):
    """A client that puts one message of its own into each request."""

    def shape(turns, call):
        place = find_place(turns)
        while isinstance(turns[min(place, len(turns) - 1)], Result) and place < len(turns):
            place -= 1
        return [*turns[:place], TextTurn(role, write(call)), *turns[place:]], write(call)

    return shape


def rewritten(write, find_place):
    """A client that adds text to one of the user's messages in each request."""

    def shape(turns, call):
        place = find_place(turns)
        renewed = replace(turns[place], text=f"{turns[place].text}\n{write(call)}")
        return [*turns[:place], renewed, *turns[place + 1 :]], write(call)

    return shape


def at_depth(depth):
    return lambda turns: max(1, len(turns) - depth)


def prefilled(turns, call):
    return [*turns, Reply("The keeper:")], "The keeper:"


SHAPES = {
    "a note at depth 8": inserted("system", lambda call: NOTE, at_depth(8)),
    "a note at depth 1": inserted("system", lambda call: NOTE, at_depth(1)),
    "a user's note at depth 5": inserted("user", lambda call: NOTE, at_depth(5)),
    "a clock at the end": inserted("system", clock, len),
    "a user's clock at the end": inserted("user", clock, len),
    "a clock before the question": inserted("user", clock, latest_question),
    "passages before the question": inserted("user", passages, latest_question),
    "passages after the opening": inserted("system", passages, lambda turns: 1),
    "passages before the opening": inserted("user", passages, lambda turns: 0),
    "a clock in the opening": rewritten(clock, lambda turns: 0),
    "passages in the opening": rewritten(passages, lambda turns: 0),
    "a clock in the question": rewritten(clock, latest_question),
    "passages in the question": rewritten(passages, latest_question),
    "a prefill": prefilled,
}


def requests(shape, *, api="chat", has_tools=False):
    """Yields each request of a chat, or of a tool loop in its second turn, with the text that is renewed in it."""
    log = Conversation(api, cap=256).user("Good evening.").assistant("Good evening to you.").user("Tell me a story.")
    for call in range(TURNS):
        if has_tools:
            log.work(1, result=40, say=330)
        else:
            log.assistant(prose(350, ("reply", call))).user(prose(20, ("user", call)))
        turns, text = shape(log.turns, call)
        yield replace(log, turns=turns).body(), json.dumps(text)[1:-1]


def handoff_of(view):
    text = json.dumps(view)
    return text[text.index("<onward_") : text.index("</onward_summary>")]


@pytest.mark.parametrize(
    ("name", "has_tools"),
    [
        *((name, False) for name in SHAPES),
        *((name, True) for name in SHAPES if "question" in name or name == "a note at depth 8"),
    ],
)
def test_views_keep_their_summary_and_handoff_and_show_the_fresh_text_once(name, has_tools):
    prompts = []

    def summarise(prompt):
        prompts.append(prompt)
        return samples.summary(len(prompts), 200)

    compactor = onward.Compactor(context_window=WINDOW, summarise=summarise, unasked_recall=False)
    views = []
    for body, fresh in requests(SHAPES[name], has_tools=has_tools):
        views.append(compactor.view(body))
        assert json.dumps(views[-1]).count(fresh) == 1
        assert PLACEHOLDER_TEXT not in [message["content"] for message in views[-1]["messages"]]
    assert len(prompts) <= 7
    assert len({handoff_of(view) for view in views[-20:]}) <= 6


@pytest.mark.parametrize("depth", [0, 1, 2, 3])
def test_a_note_keeps_its_distance_from_the_end(depth):
    compactor = onward.Compactor(context_window=WINDOW, keep_recent=0.3, unasked_recall=False)
    for body, _ in requests(inserted("system", lambda call: NOTE, at_depth(depth))):
        assert compactor.view(body)["messages"][-depth - 1] == {"role": "system", "content": NOTE}


@pytest.mark.parametrize(
    ("name", "api", "headers"),
    [
        ("a note at depth 8", "chat", {}),
        ("a user's note at depth 5", "responses", NAMED),
        ("a clock in the opening", "messages", {}),
        ("passages in the opening", "chat", NAMED),
        ("a user's clock at the end", "chat", NAMED),
    ],
)
async def test_the_proxy_keeps_one_session_and_its_checkpoints(proxies, provider, name, api, headers):
    provider.rules = OrderingRules(system_first=False, alternation="user's" not in name)
    proxy = await proxies(max_context=WINDOW, unasked_recall=False)
    answers = []
    for body, fresh in requests(SHAPES[name], api=api):
        answers.append(await post(proxy.root, api, body, headers))
        await proxy.idle()
        assert answers[-1].ok
        assert fresh in provider.views[-1].raw.decode()
    assert all("SUMMARY-" in seen.text for seen in provider.views[-20:])
    assert len({handoff_of(seen.body) for seen in provider.views[-20:]}) <= 6
    assert len({answer.headers["x-onward-session"] for answer in answers[-20:]}) == 1
    assert not any(text in seen.text for seen in provider.summaries for text in (NOTE, "The time is", "Passage "))


def test_a_volatile_message_that_leaves_no_space_is_shortened_like_any_other():
    shape = inserted("user", lambda call: f"Files, version {call}. {prose(WINDOW, 'files')}", lambda turns: 0)
    compactor = onward.Compactor(context_window=WINDOW)
    for body, _ in list(requests(shape))[:6]:
        assert len(json.dumps(compactor.view(body))) < len(json.dumps(body["messages"][1]))


def test_a_person_who_edits_and_retries_is_not_taken_for_such_a_client():
    chance = random.Random(1)
    compactor = onward.Compactor(context_window=WINDOW, unasked_recall=False)
    log = Conversation(cap=256).user("Good evening.")
    for call in range(TURNS):
        log.assistant(prose(350, ("reply", call))).user(f"I withdraw remark {call}.")
        compactor.view(log.body())
        log.turns[-1] = TextTurn("user", prose(20, ("edited", call)))
        if chance.random() < 0.3:
            compactor.view(log.fork(len(log.turns) - 2).body())
        view = compactor.view(log.body())
    assert "onward_" in view["messages"][1]["content"]
    assert view["messages"][2:] == log.body()["messages"][2 - len(view["messages"]) :]


def observe(detector, log):
    body = log.body()
    return detector.observe(parse_body(detect_adapter(body), json.dumps(body).encode(), len).history)


@pytest.mark.parametrize("seed", range(10))
def test_threads_that_only_append_are_not_mixed_up_by_a_reply_that_they_share(seed):
    chance = random.Random(seed)
    detector = VolatilityDetector()
    logs = {name: Conversation().user(f"Handle ticket {number}.") for number, name in enumerate("abcde")}
    for name in chance.choices(list(logs), k=50):
        log = logs[name]
        reply = "What is your order number?" if len(log.turns) == 1 else f"Reply {name} {len(log.turns)}"
        log.assistant(reply).user(str(chance.randrange(10**5)))
        assert observe(detector, log) == Volatility()


@pytest.mark.parametrize(("place", "doubtful_calls"), [(0, 8), (2, 0)])
def test_a_person_who_corrects_a_number_leaves_no_message_volatile(place, doubtful_calls):
    detector = VolatilityDetector()
    log = Conversation().user("My budget is 300.")
    found = []
    for call in range(16):
        log.assistant(f"Reply {call}").user("My budget is 300.")
        if call == 3:
            log.turns[place] = TextTurn("user", "My budget is 400.")
        found.append(observe(detector, log) != Volatility())
    assert sum(found) == doubtful_calls


def test_the_first_question_is_an_ordinary_message_once_the_client_has_stopped_adding_to_it():
    detector = VolatilityDetector()
    shape = rewritten(passages, latest_question)
    log = Conversation().user("Tell me a story.")
    found = []
    for call in range(10):
        if call < 4:
            log.work(1, result=5, say=5)
        else:
            log.assistant(f"Reply {call}").user("Go on.")
        found.append(observe(detector, replace(log, turns=shape(log.turns, call)[0])).indices)
    assert found[3] == (0,)
    assert found[-3:] == [()] * 3


@pytest.mark.parametrize("api", ["chat", "messages", "gemini"])
def test_a_repaired_step_has_its_volatile_messages_in_order(api):
    compactor = onward.Compactor(context_window=WINDOW, unasked_recall=False)
    log = Conversation(api, cap=256).user("Good evening.").work(14, result=40, say=330)
    log.add(Reply("", (Call("read_file", {"path": "a"}),))).user("Stop that.")
    for call in range(4):
        turns, fresh = rewritten(clock, latest_question)(log.work(1, result=5, say=5).turns, call)
        if api == "chat":
            turns.insert(latest_question(turns), TextTurn("system", passages(call)))
            turns.insert(latest_question(turns) + 1, TextTurn("system", NOTE))
        view = compactor.view(replace(log, turns=turns).body())
        assert OrderingRules(system_first=False).violation(api, view) is None
        text = json.dumps(view)
        assert text.index("No result was recorded") < text.index(fresh)
        assert api != "chat" or text.index(f"Passage {call}") < text.index(fresh) < text.index(NOTE)


def test_no_system_message_stands_between_the_handoff_and_a_users_volatile_message():
    def shape(turns, call):
        turns, _ = rewritten(clock, latest_question)(turns, call)
        return inserted("system", passages, lambda turns: 1)(turns, call)

    compactor = onward.Compactor(context_window=WINDOW)
    views = [compactor.view(body) for body, _ in requests(shape, has_tools=True)]
    assert [message["role"] for message in views[-1]["messages"][:4]] == ["system", "user", "system", "assistant"]


@pytest.mark.parametrize(("api", "interjects"), [("chat", False), ("messages", True)])
def test_no_summary_is_made_of_a_question_that_is_about_to_change(api, interjects):
    """An interjection joins the tool results' message, so it cannot be set aside."""
    prompts = []

    def summarise(prompt):
        prompts.append(prompt)
        return samples.summary(len(prompts), 200)

    compactor = onward.Compactor(context_window=WINDOW, summarise=summarise, unasked_recall=False)
    log = Conversation(api, cap=256).user("Good evening.").assistant("THE FIRST REPLY").user("Tell me a story.")
    for call in range(TURNS):
        log.work(1, result=40, say=330)
        if call % 12 == 11:
            (log if interjects else log.assistant(f"That was part {call}.")).user("Go on.")
        compactor.view(replace(log, turns=rewritten(passages, latest_question)(log.turns, call)[0]).body())
    assert sum("Assistant: THE FIRST REPLY" in prompt for prompt in prompts) <= 2
    assert len(prompts) <= 12


def editor_requests(calls):
    """A client that moves a block of files to the end on every third call, and rewrites a map on every tenth.

    It answers both with stock replies of its own, and puts a reminder on the newest question only.
    """

    def exchange(question, answer):
        return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]

    done = []
    current = []
    for call in range(calls):
        repository_map = exchange(f"Map: {prose(80, ('map', call // 10))}", "I will not edit those.")
        files = exchange(f"Files: {prose(40, ('files', call // 3))}", "I will edit only these.")
        question = {"role": "user", "content": f"Task {call}. Reply with whole files."}
        yield {"model": "scripted", "max_tokens": 256, "messages": [*repository_map, *done, *files, *current, question]}
        current += exchange(f"Task {call}.", prose(250, ("reply", call)))
        if call % 3 == 2:
            done += [*current, *exchange("I updated the files.", "Ok.")]
            current = []


def test_a_client_with_stock_replies_and_rare_deep_changes_does_not_pay_for_a_summary_at_each_change():
    prompts = []

    def summarise(prompt):
        prompts.append(prompt)
        return samples.summary(len(prompts), 200)

    compactor = onward.Compactor(context_window=WINDOW + 2000, summarise=summarise, unasked_recall=False)
    views = [compactor.view(body) for body in editor_requests(70)]
    assert len(prompts) <= 7
    assert len({handoff_of(view) for view in views[-30:]}) <= 4


def test_a_client_that_rewrites_its_opening_while_it_moves_a_block_is_not_taken_for_a_sliding_window():
    detector = SlidingWindowDetector()
    bodies = list(editor_requests(40))[6:]  # In the first few, the block stands in the history's first half.
    assert not any(detector.observe(history_of(body)) for body in bodies)
