"""Encrypts an existing store, or changes its key. It is one transaction, so a crash leaves the store as it was."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onward.errors import StoreError
from onward.store.backends.base import Row, Transaction
from onward.store.connection import SELECT_KEY_FINGERPRINT, UPSERT_META, placeholders
from onward.store.encryption import Cipher
from onward.store.models import Event, decode_record, decrypt_event, encode_record, encrypt_event
from onward.store.sql_store import SqlStore

REKEY_BATCH_ROWS = 200  # This bounds memory, since one checkpoint can take a megabyte.


class EncryptedColumn(NamedTuple):
    """A column that holds users' text.

    Attributes:
        primary_key: The columns that identify a row.
        context_sql: SQL expressions for the context that the column's text is encrypted with. It is None for a column
            of events, in which only the field `message` is encrypted.
    """

    table: str
    name: str
    primary_key: tuple[str, ...]
    context_sql: str | None


ENCRYPTED_COLUMNS = (
    EncryptedColumn("onward_sessions", "supplied", ("session",), "'supplied', session"),
    EncryptedColumn("onward_sessions", "compact", ("session",), "'compact', session"),
    EncryptedColumn("onward_sessions", "carried", ("session",), "'carried', session"),
    EncryptedColumn("onward_checkpoints", "data", ("number",), "'checkpoint', session, id"),
    EncryptedColumn("onward_summaries", "data", ("number",), "'summary', session"),
    EncryptedColumn("onward_memories", "text", ("number",), "'memory', session, shelf"),
    EncryptedColumn("onward_conversations", "task", ("session", "id"), "'task', session, id"),
    EncryptedColumn("onward_conversations", "last_call", ("session", "id"), None),
    EncryptedColumn("onward_words", "text", ("number",), "'words', session, digest"),
    EncryptedColumn("onward_messages", "data", ("session", "digest"), "'recorded', session, digest"),
    EncryptedColumn("onward_events", "data", ("number",), None),
    EncryptedColumn("onward_unfinished", "data", ("session", "began"), None),
)


async def rekey(store: SqlStore, new_cipher: Cipher) -> int:
    """Encrypt all of a store's text with a new key, and return the number of texts.

    `store` must be open with the present key, or with none if it is not encrypted. It is of no further use afterwards.
    The old text stays on the disk until `erase_rekey_remnants` has run.
    """
    text_count = 0
    async with store.database.exclusive_transaction() as transaction:
        rows = await transaction.fetch(SELECT_KEY_FINGERPRINT)
        stored_fingerprint = rows[0][0] if rows else ""
        if stored_fingerprint != store.cipher.key_fingerprint:
            raise StoreError("its key has just been changed by another process")
        for column in ENCRYPTED_COLUMNS:
            text_count += await _rekey_column(transaction, column, store.cipher, new_cipher)
        await transaction.execute_many(UPSERT_META, [("key", new_cipher.key_fingerprint), ("remnants", "")])
    return text_count


async def _rekey_column(transaction: Transaction, column: EncryptedColumn, old: Cipher, new: Cipher) -> int:
    """Re-encrypt one column in batches, and return the number of texts."""
    key_width = len(column.primary_key)
    update = (
        f"UPDATE {column.table} SET {column.name} = ? "
        f"WHERE ({', '.join(column.primary_key)}) = ({placeholders(key_width)})"
    )
    text_count = 0
    last_key: Row = ()
    while rows := await _fetch_batch(transaction, column, last_key):
        try:
            updates = [(_reencrypt(column, old, new, *row[key_width:]), *row[:key_width]) for row in rows]
        except ValueError:
            raise StoreError(f"{column.table} holds a damaged record, so nothing was changed") from None
        await transaction.execute_many(update, updates)
        last_key = rows[-1][:key_width]
        text_count += len(rows)
    return text_count


async def _fetch_batch(transaction: Transaction, column: EncryptedColumn, last_key: Row) -> Sequence[Row]:
    """Return the next rows with text in the column. Each has its primary key, then the text, then its context."""
    key = ", ".join(column.primary_key)
    if column.context_sql:
        context = column.context_sql
        condition = f"{column.name} IS NOT NULL"
    else:
        context = "session"
        condition = f"""{column.name} LIKE '%"message":%'"""
    if last_key:
        condition += f" AND ({key}) > ({placeholders(len(last_key))})"
    query = f"SELECT {key}, {column.name}, {context} FROM {column.table} WHERE {condition} ORDER BY {key} LIMIT ?"
    return await transaction.fetch(query, *last_key, REKEY_BATCH_ROWS)


def _reencrypt(column: EncryptedColumn, old: Cipher, new: Cipher, text: str, *context: str) -> str:
    if column.context_sql:
        return new.encrypt(old.decrypt(text, *context), *context)
    [session_key] = context
    event = decrypt_event(decode_record(text, Event), session_key, old)
    return encode_record(encrypt_event(event, session_key, new))
