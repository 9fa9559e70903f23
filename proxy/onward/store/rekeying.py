"""Encrypting a store, or changing its key. It is one transaction, so a crash leaves the store as it was."""

from __future__ import annotations

from typing import NamedTuple

from onward.errors import StoreError
from onward.store.backends.base import Transaction
from onward.store.encryption import Cipher
from onward.store.models import Event, decode_record, encode_record, with_message
from onward.store.sql_store import SqlStore

BATCH = 200  # rows; a checkpoint can take a megabyte


class Column(NamedTuple):
    table: str
    key: str  # the columns that identify a row
    name: str
    place: str  # SQL for the place that its text is sealed for; empty for an event, of which only the message is


COLUMNS = (
    *(Column("sessions", "session", name, f"'{name}', session") for name in ("supplied", "compact", "carried")),
    Column("checkpoints", "number", "data", "'checkpoint', session, id"),
    Column("summaries", "number", "data", "'summary', session"),
    Column("memories", "number", "text", "'memory', session, shelf"),
    Column("conversations", "session, id", "task", "'task', session, id"),
    Column("conversations", "session, id", "last_call", ""),
    Column("words", "number", "text", "'words', session, digest"),
    Column("messages", "session, digest", "data", "'recorded', session, digest"),
    Column("events", "number", "data", ""),
    Column("unfinished", "session, began", "data", ""),
)


async def rekey(store: SqlStore, new: Cipher) -> int:
    """Returns how many texts it sealed. `store` is open with the old key, and is of no further use."""
    async with store.database.exclusively() as transaction:
        marks = await transaction.fetch("SELECT value FROM onward_meta WHERE name = 'key'")
        if (marks[0][0] if marks else "") != store.cipher.key_fingerprint:
            raise StoreError("its key has just been changed by another process")
        sealed = [await _reseal(transaction, column, store.cipher, new) for column in COLUMNS]
        upsert = "INSERT INTO onward_meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        await transaction.run(upsert, [("key", new.key_fingerprint), ("remnants", "")])
    return sum(sealed)


async def _reseal(transaction: Transaction, column: Column, old: Cipher, new: Cipher) -> int:
    table, key, name = f"onward_{column.table}", column.key, column.name
    width, after, sealed = key.count(",") + 1, list[object](), 0
    marks, has_text = (
        ", ".join("?" * width),
        f"{name} IS NOT NULL" if column.place else f"""{name} LIKE '%"message":%'""",
    )
    while rows := await transaction.fetch(
        f"SELECT {key}, {name}, {column.place or 'session'} FROM {table} WHERE {has_text} "
        f"{f'AND ({key}) > ({marks})' if after else ''} ORDER BY {key} LIMIT {BATCH}",
        *after,
    ):
        try:
            changed = [(_resealed(column, old, new, *row[width:]), *row[:width]) for row in rows]
        except ValueError:
            raise StoreError(f"{table} holds a damaged record, so nothing was changed") from None
        await transaction.run(f"UPDATE {table} SET {name} = ? WHERE ({key}) = ({marks})", changed)
        after, sealed = list(rows[-1][:width]), sealed + len(rows)
    return sealed


def _resealed(column: Column, old: Cipher, new: Cipher, text: str, *place: str) -> str:
    if column.place:
        return new.encrypt(old.decrypt(text, *place), *place)
    return encode_record(
        with_message(with_message(decode_record(text, Event), place[0], old.decrypt), place[0], new.encrypt)
    )
