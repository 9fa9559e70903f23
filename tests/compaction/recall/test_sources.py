from onward.analysis.tools.exchanges import list_exchanges
from onward.compaction.recall.sources import TextSource, map_sources
from tests.support.planner import analysis_of, assistant, result, user


def edit(call_id, path):
    return assistant(None, call_id, name="Edit", arguments={"file_path": path, "old_string": "a", "new_string": "b"})


def test_each_tool_call_and_result_belongs_to_its_own_exchange_even_if_ids_repeat():
    analysis = analysis_of(
        [
            user("Go."),
            assistant("Reading.", "a", "b", "unanswered"),
            result("b"),
            result("a"),
            assistant(None, "a"),
            result("a"),
        ]
    )
    second, first, later = list_exchanges(analysis)
    sources = map_sources(analysis)
    found = [
        [sources.exchange_at(index, part_index) for part_index in range(len(message.parts))]
        for index, message in enumerate(analysis.history.messages)
    ]
    assert found == [[None], [None, first, second, None], [None, second], [None, first], [later], [None, later]]


def test_a_file_is_outdated_by_its_next_change_and_by_no_earlier_one():
    read = [assistant(None, "r"), result("r")]
    change = [edit("e", "src/a.py"), result("e")]
    other_change = [edit("e", "b.py"), result("e")]
    sources = map_sources(analysis_of([user("Go."), *read, *other_change, *change, *change, *read]))
    assert [sources.next_change(index, None) for index in (2, 4, 6, 8, 10)] == [6, None, 8, None, None]
    assert [sources.source_at(index, 1) for index in (2, 10)] == [TextSource.OUTDATED_FILE, TextSource.FILE]
