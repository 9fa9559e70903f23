from pathlib import Path

import pytest

from tests.cli.command import Command


@pytest.fixture
def cli(tmp_path: Path) -> Command:
    home = tmp_path / "home"
    home.mkdir()
    return Command(home)
