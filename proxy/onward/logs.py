"""Onward's log lines, as text or as JSON. No line holds the text of a message, or a credential."""

from __future__ import annotations

import functools
import logging
import re
import traceback
from collections.abc import Iterable

import msgspec

from onward.analysis.text.secrets import REDACTED, redact
from onward.core.records import SessionIdentity
from onward.json_codec import encode_ascii
from onward.store.explanations import explain_outcome
from onward.store.models import Event, EventKind, EventOutcome

log = logging.getLogger("onward")

MAX_VALUE_CHARACTERS = 200  # Clients choose the names of models and sessions, so their length in a line is bounded.
MIN_SECRET_CHARACTERS = 4  # A shorter key is a placeholder, and would match parts of ordinary words.

_SAFE_VALUE = re.compile(rf"[\w./:@,+-]{{1,{MAX_VALUE_CHARACTERS}}}", re.ASCII)
_KEY_LIKE_WORD = re.compile(r"[\w~+/=*-][\w.~+/=*-]{6,}[\w~+/=*-]", re.ASCII)
_KEY_MASK = re.compile(r"\*{3}|\.{3}")


def configure(log_format: str) -> None:
    """Send the log to standard error, in the format that the setting `log_format` names."""
    handler = logging.StreamHandler()
    if log_format == "json":
        handler.setFormatter(JsonFormatter())
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(logging.INFO)


class JsonFormatter(logging.Formatter):
    """Writes each record as one JSON object, which for a call or a summary includes the fields of its event."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the record as one line of JSON."""
        line = {"at": record.created, "level": record.levelname.lower(), "message": record.getMessage()}
        if hasattr(record, "call"):
            identity, event = record.call
            line["session"] = identity.name
            line |= msgspec.to_builtins(msgspec.structs.replace(event, message="", position=None))
        return encode_ascii(line)


def log_event(identity: SessionIdentity, event: Event) -> None:
    """Log a call or a summary that has ended, as one line of `name=value` pairs. Empty values are left out."""
    if event.kind is EventKind.SUMMARY_STARTED:
        return
    details = _call_fields(event) if event.kind is EventKind.CALL else _summary_fields(event)
    fields = {"session": identity.name, "model": event.model, **details}
    line = " ".join(f"{name}={_format_value(value)}" for name, value in fields.items() if value)
    is_notable = event.warning and not event.unmanaged  # Each kind of relayed call is warned of only once.
    level = logging.INFO if event.outcome == EventOutcome.OK and not is_notable else logging.WARNING
    log.log(level, "%s %s took=%.2fs", event.kind.value, line, event.seconds, extra={"call": (identity, event)})


def log_bug(where: str, error: BaseException) -> None:
    """Log an unexpected exception with its traceback, but without its message, which may quote a user's text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("unexpected %s in %s; please report this\n%s", type(error).__name__, where, frames.rstrip())


def redact_credentials(text: str, credentials: Iterable[str]) -> str:
    """Remove keys from a provider's message, which may quote one whole, cut short, or with its middle masked."""
    for secret in sorted(credentials, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_CHARACTERS:
            text = text.replace(secret, REDACTED)
            text = _KEY_LIKE_WORD.sub(functools.partial(_redact_if_part_of, secret), text)
    return redact(text)


def _redact_if_part_of(secret: str, word: re.Match[str]) -> str:
    before_mask = _KEY_MASK.split(word[0])[0]
    return REDACTED if before_mask in secret else word[0]


def _call_fields(event: Event) -> dict[str, object]:
    return {
        "status": event.status,
        "action": event.action,
        "trigger": event.trigger,
        "history": event.history_tokens,
        "view": event.view_tokens,
        "window": event.window or "unknown",
        "agent_compacts_at": event.budget if event.is_clients_budget else None,
        "suppressed": event.suppressed,
        "warning": event.warning,
        "shadow": event.shadow,
        "fallback": event.fallback,
        "outcome": None if event.outcome == EventOutcome.OK else event.outcome,
        "added": f"{event.added_seconds * 1000:.1f}ms",
    }


def _summary_fields(event: Event) -> dict[str, object]:
    fields: dict[str, object] = {
        "outcome": event.outcome,
        "form": event.form,
        "attempts": event.attempts,
        "characters": event.summary_characters,
    }
    if event.has_failed:
        fields["status"] = event.status
        fields["cause"] = event.cause or explain_outcome(event.outcome)
    return fields


def _format_value(value: object) -> str:
    """Return a value for a log line. It is quoted unless it is plain, so that a client's names cannot forge a line."""
    text = str(value)
    if _SAFE_VALUE.fullmatch(text):
        return text
    return encode_ascii(text[:MAX_VALUE_CHARACTERS])
