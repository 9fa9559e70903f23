"""Damage to a SQLite file that leaves its header and schema sound."""

import contextlib
import sqlite3
from pathlib import Path


def zero_table(path: Path, table: str) -> bytes:
    """Overwrites the table's first page, and gives the file's new bytes."""
    with contextlib.closing(sqlite3.connect(path)) as connection:
        query = "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        page, size = connection.execute(query, [table]).fetchone()
    data = bytearray(path.read_bytes())
    data[(page - 1) * size : page * size] = bytes(size)
    path.write_bytes(data)
    return bytes(data)
