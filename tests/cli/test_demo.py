from onward.cli.commands.demo.script import RULE, STEP_COUNT


async def test_the_run_fails_directly_and_finishes_through_onward(cli):
    done = await cli("demo")
    assert (done.code, done.err) == (0, "")
    introduction, direct, through, handoff = done.out.split("\n\n", 3)
    assert "scripted" in introduction
    assert "FAILED" in direct
    assert "compact" in through
    assert "FINISHED" in through
    assert RULE in handoff
    assert "script wrote this summary" in handoff


async def test_the_demo_reads_no_settings_and_leaves_nothing_behind(cli, provider):
    done = await cli("demo", "--json", env={"ONWARD_UPSTREAM": provider.url, "ONWARD_X": "1", "TMPDIR": str(cli.home)})
    assert done.json["direct_steps"] < done.json["onward_steps"] == STEP_COUNT
    assert not provider.seen
    assert not provider.others
    assert not list(cli.home.iterdir())
