from onward.cli.demo_script import RULE, STEPS


async def test_the_run_fails_directly_and_finishes_through_onward(cli):
    done = await cli("demo")
    assert (done.code, done.err) == (0, "")
    introduction, direct, through, handoff = done.out.split("\n\n", 3)
    assert "scripted" in introduction and "FAILED" in direct
    assert "compact" in through and "FINISHED" in through
    assert RULE in handoff and "script wrote this summary" in handoff


async def test_it_reads_no_settings_and_leaves_nothing_behind(cli, provider):
    done = await cli("demo", "--json", env={"ONWARD_UPSTREAM": provider.url, "ONWARD_X": "1", "TMPDIR": str(cli.home)})
    assert done.json["direct_steps"] < done.json["onward_steps"] == STEPS
    assert not provider.seen and not provider.others and not list(cli.home.iterdir())
