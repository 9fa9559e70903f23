"""Log lines. None holds message text or a credential."""

from __future__ import annotations

import functools
import json
import logging
import re
import traceback
from collections.abc import Iterable

import msgspec

from onward.analysis.text.secrets import REDACTED, redact
from onward.core.records import SessionIdentity
from onward.store.explanations import explain_outcome
from onward.store.models import Event, EventKind

log = logging.getLogger("onward")
_PLAIN = re.compile(r"[\w./:@,+-]{1,200}", re.ASCII)
_KEY_LIKE = re.compile(r"[\w~+/=*-][\w.~+/=*-]{6,}[\w~+/=*-]", re.ASCII)
_MASK = re.compile(r"\*{3}|\.{3}")


def redact_credentials(text: str, credentials: Iterable[str]) -> str:
    """A provider's words, which may quote a key whole, cut short or with its middle masked."""
    for secret in sorted(credentials, key=len, reverse=True):
        if len(secret) > 3:  # anything shorter is a stand-in, and a part of ordinary words
            text = _KEY_LIKE.sub(functools.partial(_without_part_of, secret), text.replace(secret, REDACTED))
    return redact(text)


def _without_part_of(secret: str, word: re.Match[str]) -> str:
    start = _MASK.split(word[0])[0]
    return REDACTED if start in secret else word[0]


def log_bug(where: str, error: BaseException) -> None:
    """The exception's own message is left out, since it may quote the conversation."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("unexpected %s in %s; please report this\n%s", type(error).__name__, where, frames.rstrip())


def log_event(identity: SessionIdentity, event: Event) -> None:
    if event.kind is EventKind.SUMMARY_STARTED:
        return
    fields: dict[str, object] = {"session": identity.name, "model": event.model}
    if event.kind is EventKind.CALL:
        fields |= {"status": event.status, "action": event.action, "trigger": event.trigger}
        fields |= {"history": event.history_tokens, "view": event.view_tokens, "window": event.window or "unknown"}
        fields |= {"agent_compacts_at": event.budget if event.is_clients_budget else 0}
        fields |= {"suppressed": event.suppressed, "warning": event.warning, "shadow": event.shadow}
        fields |= {"fallback": event.fallback, "outcome": "" if event.outcome == "ok" else event.outcome}
        fields |= {"added": f"{event.added_seconds * 1000:.1f}ms"}
    else:
        fields |= {"outcome": event.outcome, "form": event.form, "attempts": event.attempts}
        fields |= {"characters": event.summary_characters}
        if event.has_failed:
            fields |= {"status": event.status, "cause": event.cause or explain_outcome(event.outcome)}
    line = " ".join(f"{name}={_word(value)}" for name, value in fields.items() if value)
    level = logging.INFO if event.outcome == "ok" and not event.warning else logging.WARNING
    log.log(level, "%s %s took=%.2fs", event.kind.value, line, event.seconds, extra={"call": (identity, event)})


def _word(value: object) -> str:
    """Quoted unless plain, so that a client's names cannot forge a line."""
    return str(value) if _PLAIN.fullmatch(str(value)) else json.dumps(str(value)[:200])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"at": record.created, "level": record.levelname.lower(), "message": record.getMessage()}
        if call := getattr(record, "call", None):
            line |= {
                "session": call[0].name,
                **msgspec.to_builtins(msgspec.structs.replace(call[1], message="", position=None)),
            }
        return json.dumps(line)


def configure(kind: str) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(JsonFormatter() if kind == "json" else text)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(logging.INFO)
