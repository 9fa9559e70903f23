"""Keys and providers' messages stay out of the log."""

import json
import logging

import pytest

from onward.core.records import SessionIdentity
from onward.logs import JsonFormatter, log_event, redact_credentials
from onward.store.models import Event, EventKind

KEY = "team.harbour-lantern-otter"


@pytest.mark.parametrize("quoted", [KEY, KEY[:14], f"{KEY[:5]}*******{KEY[-4:]}", f"{KEY[:6]}...tter"])
def test_a_key_is_taken_out_of_a_providers_words(quoted):
    assert redact_credentials(f"Incorrect key: {quoted}. See settings.", [KEY, "e"]) == (
        "Incorrect key: [secret]. See settings."
    )


def test_a_providers_words_are_not_logged(caplog):
    log_event(
        SessionIdentity("scope", "work"), Event(EventKind.CALL, 1.0, outcome="other", message="It quotes the user.")
    )
    [record] = [record for record in caplog.records if record.levelno == logging.WARNING]
    line = JsonFormatter().format(record)
    assert json.loads(line)["outcome"] == "other" and "quotes" not in line
