import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from onward.cli.main import main
from onward.cli.output import echo_table, escape_control_characters
from tests.cli.command import finish


async def test_the_version_is_printed(cli):
    done = await cli("--version")
    assert (done.code, done.out) == (0, f"onward {version('onward')}\n")


async def test_without_a_command_the_commands_are_listed(cli):
    done = await cli()
    assert done.code == 2
    for name in ("serve", "run", "demo", "doctor", "replay", "sessions", "show", "compact", "forget", "export"):
        assert f"\n    {name} " in done.err


async def test_help_explains_the_flags(cli):
    done = await cli("serve", "--help")
    assert done.code == 0
    assert "--context-window TOKENS" in done.out
    assert "ONWARD_" in done.out


async def test_a_reader_that_goes_away_causes_no_traceback(cli):
    reading, writing = os.pipe()
    os.close(reading)
    process = cli.start("doctor", "--json", stdout=writing)
    os.close(writing)
    done = await finish(process)
    assert (done.code, done.err) == (141, "")


def test_serve_imports_no_other_command():
    program = "import sys, onward.cli.main, onward.cli.commands.serve; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    ours = {name.removeprefix("onward.cli.") for name in modules if name.startswith("onward.cli.")}
    assert ours == {"main", "output", "wording", "service_defaults", "commands", "commands.serve"}


@pytest.mark.parametrize("text", ["\x1b[2J", "\x9b2J", "\x07", "a\rb", "\u202e", "\ud800"])
def test_control_characters_are_spelled_out(text):
    assert escape_control_characters(text).isprintable()
    assert "\\" in escape_control_characters(text)


def test_a_table_shows_markup_as_text(capsys):
    echo_table(["Name", ">Calls"], [["[red]x[/] :smile: 名前\n\x1b[1m", 1200]])
    assert capsys.readouterr().out.splitlines()[1] == "[red]x[/] :smile: 名前 \\x1b[1m  1,200"


def test_status_imports_neither_the_engine_nor_the_server():
    program = "import sys, onward.cli.main, onward.cli.commands.status; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not [name for name in modules if name.startswith(("onward.engine", "onward.server", "rich", "aiohttp"))]


def test_mcp_without_its_extra_says_what_to_install(monkeypatch, capsys):
    for name in ("mcp", "mcp.server", "mcp.types"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(sys, "argv", ["onward", "mcp"])
    monkeypatch.setattr("gc.freeze", lambda: None)
    assert main() == 2
    assert capsys.readouterr() == (
        "",
        "onward: `onward mcp` needs the `mcp` extra. Install Onward again from its clone, with the tool that you used "
        "before. For example: uv tool install --reinstall '.[mcp]'\n",
    )
