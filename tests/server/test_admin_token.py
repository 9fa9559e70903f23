"""Where the admin token comes from and is kept."""

import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from onward.server.admin_token import load_admin_token
from onward.settings import Settings


def test_the_setting_wins_and_leaves_no_file(tmp_path):
    assert load_admin_token(Settings(store=str(tmp_path / "onward.db"), admin_token="chosen")) == "chosen"
    assert list(tmp_path.iterdir()) == []


def test_processes_that_start_together_get_one_private_token(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        [token] = set(pool.map(load_admin_token, [Settings(store=str(tmp_path / "new" / "onward.db"))] * 64))
    [file] = (tmp_path / "new").iterdir()
    assert (file.name, file.read_text().strip()) == ("onward.db.token", token)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_an_empty_file_is_not_an_empty_token(tmp_path):
    (tmp_path / "onward.db.token").touch()
    assert len(load_admin_token(Settings(store=str(tmp_path / "onward.db")))) >= 32


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_DATA_HOME names the data directory on Linux")
def test_for_postgresql_the_token_is_kept_in_the_users_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    token = load_admin_token(Settings(store="postgresql://127.0.0.1/onward"))
    assert (tmp_path / "onward" / "admin.token").read_text().strip() == token


def test_where_no_file_can_be_kept_the_process_has_a_token_of_its_own(tmp_path, caplog):
    (tmp_path / "file").touch()
    settings = Settings(store=str(tmp_path / "file" / "onward.db"))
    assert load_admin_token(settings) == load_admin_token(settings) not in caplog.text
    assert "set `admin_token`" in caplog.text
