import plistlib
import shlex
import shutil
import subprocess
import tomllib

import pytest

from onward.service import managers
from onward.service.managers import Launchd, Systemd
from tests.support.onward import free_port, until_healthy


def unit_command(text):
    [line] = [line for line in text.splitlines() if line.startswith("ExecStart=")]
    return shlex.split(line.removeprefix("ExecStart="))


async def test_the_units_command_serves_with_the_saved_flags_and_the_unit_holds_no_secret(user, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://me:hunter2@127.0.0.1:9")
    monkeypatch.setenv("ONWARD_API_KEY", "sk-hunter2")
    done = await user.install("--policy", "save", "--store", "sessions.db", "--context-window", "32,000")
    assert "ONWARD_API_KEY" in done.err and "hunter2" not in done.out + done.err
    settings = tomllib.loads(user.service_file.read_text())
    assert (settings["policy"], settings["context_window"]) == ("save", 32_000)
    assert settings["store"] == str(user.home / "sessions.db")
    assert settings["environment"]["https_proxy"] == "http://me:hunter2@127.0.0.1:9"
    assert user.service_file.stat().st_mode & 0o077 == 0
    unit = user.unit_file.read_text()
    assert "hunter2" not in unit and settings["access_token"] not in unit
    assert (user.home / "systemctl.log").read_text().splitlines()[:3] == [
        "--user daemon-reload",
        "--user enable onward.service",
        "--user restart onward.service",
    ]

    assert (await user("service", "status")).code == 1
    log = user.home / "serve.log"
    with log.open("wb") as output, subprocess.Popen(unit_command(unit), env={}, cwd="/", stderr=output) as process:
        try:
            await until_healthy(f"http://127.0.0.1:{user.port}/onward/health", process, log)
            status = await user("service", "status", "--json")
            assert (status.code, status.json["running"]) == (0, True)
            assert (await user("status")).out == "onward: no calls yet\n"
            assert (await user("sessions", "--json")).code == 0
        finally:
            process.kill()
    assert (await user("status")).out == "onward: the service is not running; no calls yet\n"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_a_unit_whose_paths_have_special_characters(tmp_path):
    program = tmp_path / "100% of $HOME" / "python"
    program.parent.mkdir()
    program.symlink_to(shutil.which("true"))
    unit = tmp_path / "onward.service"
    unit.write_text(Systemd().render_unit([str(program), "--config", '/a "b"/%h/$c']))
    assert '"/a \\"b\\"/%%h/$$c"' in unit.read_text()
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and "onward.service" not in checked.stderr, checked.stderr


async def test_on_macos_a_launch_agent_is_loaded_and_unloaded(user, monkeypatch):
    launchctl = user.home.parent / "bin/launchctl"
    launchctl.write_text(
        '#!/bin/sh\ncd "$HOME"\ncase $1 in\nbootstrap) cp "$3" loaded;;\nbootout) rm loaded;;\n'
        'print) test -e loaded && echo "state = running";;\nesac\n'
    )
    launchctl.chmod(0o755)
    monkeypatch.setattr("onward.cli.commands.service.find_manager", Launchd)
    await user.install()
    job = plistlib.loads((user.home / "loaded").read_bytes())
    assert (job["ProgramArguments"], job["RunAtLoad"], job["KeepAlive"]) == (managers.service_command(), True, True)
    assert (await user("service", "uninstall")).code == 0
    assert not (user.home / "loaded").exists() and not Launchd().unit_path.exists()


async def test_with_no_manager_or_a_failing_one_the_command_to_run_is_printed(user, monkeypatch):
    (user.home.parent / "bin/systemctl").write_text("#!/bin/sh\necho Failed to connect to bus >&2\nexit 1\n")
    done = await user("service", "install", "--port", user.port)
    assert done.code == 1 and "Failed to connect to bus" in done.err
    assert f"serve --config {user.service_file}" in done.err
    monkeypatch.setattr("onward.cli.commands.service.find_manager", lambda: None)
    assert f"serve --config {user.service_file}" in (await user.install()).out


async def test_settings_that_could_not_start_a_proxy_install_nothing(user, provider):
    assert "Cannot listen" in (await user("service", "install", "--port", provider.root.rpartition(":")[2])).err
    own = f"http://localhost:{user.port}"
    assert "own address" in (await user("service", "install", "--port", user.port, "--upstream", own)).err
    assert "fixed --port" in (await user("service", "install", "--port", 0)).err
    assert not user.service_file.exists() and not user.unit_file.exists()


async def test_installing_again_keeps_the_users_edits_and_moves_agents_to_a_new_port(user, provider):
    user.write(user.claude_file, {"env": {"ANTHROPIC_BASE_URL": provider.root}})
    original = user.claude_file.read_bytes()
    await user.install()
    await user.start_service()
    assert (await user("setup", "claude", "--write")).code == 0
    user.write(user.service_file, "# Mine\nretention_days = 3\n" + user.service_file.read_text())
    await user.stop_service()
    user.port = free_port()
    await user.install("--summary", "off")
    assert user.service_file.read_text().startswith("# Mine\nretention_days = 3\n")
    assert user.claude.root.startswith(f"http://127.0.0.1:{user.port}/")

    done = await user("service", "uninstall")
    assert user.claude_file.read_bytes() == original
    [kept] = user.service_file.parent.iterdir()
    assert "retention_days = 3" in kept.read_text() and str(kept) in done.out
