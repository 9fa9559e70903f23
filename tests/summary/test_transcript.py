import re

import pytest

from onward.summary.transcript import MAX_CHUNKS, OMISSION_NOTICE, split_transcript
from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner, count
from tests.support.reply import Call
from tests.support.samples import png, prose


def as_chunks(conversation, size, planner=None):
    context = (planner or OfflinePlanner(10**6)).context(conversation.body())
    chunks = split_transcript(context, 0, len(context.history), size)
    assert len(chunks) <= MAX_CHUNKS and all(count(chunk) <= size for chunk in chunks)
    return chunks


def with_middle(middle, tokens):
    return f"{prose(tokens // 2, (middle, 1))} {middle} {prose(tokens // 2, (middle, 2))}"


def middles(chunks, label):
    return [int(number) for number in re.findall(rf"{label}-(\d+)", "".join(chunks))]


def test_the_transcript_has_no_reasoning_or_images():
    conversation = Conversation().user("See.", png()).step("The text.", thinking="PRIVATE", say="Reading.")
    [text] = as_chunks(conversation, 2000)
    assert all(each in text for each in ("[image]", "User: See.", "Assistant: Reading.", "read_file", "The text."))
    assert "PRIVATE" not in text


def test_nothing_is_cut_while_the_chunks_have_space():
    conversation = Conversation()
    for n in range(3):
        write = Call("write_file", {"path": "a.md", "content": with_middle(f"CALL-{n}", 3000)})
        conversation.user(with_middle(f"USER-{n}", 3000)).step("Saved.", call=write)
        conversation.step(with_middle(f"READ-{n}", 3000)).assistant(with_middle(f"REPLY-{n}", 3000))
    chunks = as_chunks(conversation, 10_000)
    assert all(middles(chunks, label) == [0, 1, 2] for label in ("USER", "CALL", "READ", "REPLY"))
    assert "shortened" not in "".join(chunks)


@pytest.mark.parametrize("sentence", ["The ferryman gave away key {}. ", "渡し守は{}番の鍵を渡した。"])
def test_a_reply_longer_than_a_chunk_goes_on_in_the_next_with_every_sentence_whole(sentence):
    sentences = [sentence.format(n) for n in range(14_000 // len(sentence))]
    chunks = as_chunks(Conversation().user("Go.").assistant("".join(sentences)), 1100)
    assert len(chunks) == MAX_CHUNKS
    assert all(any(each in chunk for chunk in chunks) for each in sentences)


@pytest.mark.parametrize(("size", "whole"), [(9000, {"REPLY", "REPORT"}), (6000, {"REPLY"}), (4500, {"REPLY"})])
def test_full_chunks_cut_reads_first_then_reports_and_prose_last(size, whole):
    conversation = Conversation().user("Go.")
    for n in range(8):
        conversation.step(with_middle(f"READ-{n}", 2000))
        conversation.step(with_middle(f"REPORT-{n}", 1500), call=Call("ask_the_archive", {"n": n}))
        conversation.assistant(with_middle(f"REPLY-{n}", 2000)).user("More.")
    chunks = as_chunks(conversation, size)
    assert {label for label in ("READ", "REPORT", "REPLY") if len(middles(chunks, label)) == 8} == whole
    assert sum(map(count, chunks)) > 0.85 * MAX_CHUNKS * size


def test_a_read_that_the_view_has_already_cleared_gets_only_its_ends():
    conversation = Conversation().user("Go.")
    for n in range(12):
        conversation.step(f"TOP-{n} {with_middle(f'READ-{n}', 1000)}")
    planner = OfflinePlanner(12_000)
    view = str(planner.view(conversation.body()))
    chunks = as_chunks(conversation, 12_000, planner)
    assert middles(chunks, "READ") == middles(view, "READ") != middles(chunks, "TOP") == list(range(12))


def test_when_nothing_else_helps_the_oldest_texts_are_left_out():
    conversation = Conversation().user("The task.")
    for n in range(300):
        conversation.step(f"RESULT-{n}. {prose(100, n)}", say=f"SAID-{n}. {prose(100, -n)}")
    chunks = as_chunks(conversation, 1000)
    assert chunks[0].startswith(OMISSION_NOTICE)
    for label in ("RESULT", "SAID"):
        numbers = middles(chunks, label)
        assert numbers == list(range(numbers[0], 300))


def test_a_text_larger_than_all_chunks_keeps_its_ends():
    text = "".join(as_chunks(Conversation().user("Go.").assistant(f"TOP {prose(10_000)} END"), 100))
    assert "TOP" in text and "shortened" in text and text.endswith("END")


def test_the_summariser_is_shown_timestamps_but_not_the_system_prompt():
    conversation = Conversation(system="Today is 1 June 2025.").user("Hello.").assistant("Hello.")
    [text] = as_chunks(conversation.notice("Today is 8 May 2023.").user("I moved yesterday."), 1000)
    assert "Dated: Today is 8 May 2023.\nUser: I moved yesterday." in text and "2025" not in text
