import gzip
from pathlib import Path

import pytest
import zstandard

from onward.files import read_text, read_text_lenient

TEXT = "# café 名前\nport = 1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, ending, pack):
    (tmp_path / "file").write_bytes(pack(TEXT.replace("\n", ending).encode(encoding)))
    assert read_text(tmp_path / "file") == TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [("a\nb\ncafé\n".encode("cp1252"), "not UTF-8"), (gzip.compress(TEXT.encode())[:-9], "ended before")],
    ids=["legacy encoding", "cut off"],
)
def test_a_file_that_cannot_be_read_gives_the_cause(tmp_path, data, cause):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        read_text(tmp_path / "file")


@pytest.mark.parametrize("name", ["absent", ".", "~no-such-user/file"])
def test_a_path_that_is_no_file_gives_the_cause(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="directory"):
        read_text(Path(name))


def test_a_log_may_be_appended_in_frames_and_end_in_the_middle_of_a_character(tmp_path):
    (tmp_path / "log").write_bytes(zstandard.compress(b"first\n") + zstandard.compress("名前".encode()[:-1]))
    assert read_text_lenient(tmp_path / "log") == "first\n名\ufffd"
    assert read_text_lenient(tmp_path / "log", 3) == "fir"
