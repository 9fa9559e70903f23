from onward.handoff.names import Ranking, Shown, names_in
from tests.support.desk import assistant, count, result, transcript_of, user


def test_what_counts_as_a_name():
    text = r"Plainly edit ../src/app.py, getUser() and MAX_SIZE in C:\repo\main.rs for INC-4821 at 3f9a2bc, well-known."
    assert list(names_in(text)) == ["../src/app.py", "getUser", "MAX_SIZE", r"C:\repo\main.rs", "INC-4821", "3f9a2bc"]


def test_a_name_that_is_in_view_or_inside_a_longer_one_is_not_listed():
    shown = Shown("open lib/store.py", count)
    assert shown.choose(["store.py", "load_all", "db.load_all", "save_all"], 100) == ["db.load_all", "save_all"]


def test_used_and_recent_names_come_first():
    messages = [user("Go."), assistant(None, "a", arguments={"q": "name_used"}), result("a", "name_seen")]
    for n in range(3):
        messages += [assistant(None, f"c{n}", arguments={"q": "x"}), result(f"c{n}", "name_last" if n == 2 else "")]
    ranking = Ranking(transcript_of(messages))
    assert list(ranking.best(names_in("name_seen name_last name_used"))) == ["name_used", "name_last", "name_seen"]
    assert ranking.listed("", 7, count) == "- elsewhere: name_used"


def test_the_escapes_of_a_json_result_join_no_name():
    assert list(names_in(r'{"output": "Done:\nFinished\nload_all\tsrc/a.py"}')) == ["load_all", "src/a.py"]


def test_secrets_and_ids_that_the_agent_never_used_are_no_names():
    output = "Chunk ID: 49d983f\nDB_PASSWORD=hunter_2_Two9\ncommit 1f2e3d4 and 9a8b7c6\nload_config"
    messages = [user("Go."), assistant(None, "a"), result("a", output), assistant("See 1f2e3d4.")]
    listed = Ranking(transcript_of(messages)).listed("", 100, count)
    assert [name in listed for name in ("load_config", "1f2e3d4", "9a8b7c6", "49d983f", "hunter")] == [True] * 2 + [
        False
    ] * 3
