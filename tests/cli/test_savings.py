import time
from datetime import date

from onward.cli.formatting import format_share
from onward.core.records import SessionIdentity
from onward.store.backends.factory import create_database
from onward.store.models import Event, EventKind, PendingWrites
from onward.store.sql_store import SqlStore


async def test_savings_are_totalled_by_day_and_model(cli):
    def call(days_ago, model):
        usage = {"prompt_tokens": 100_000, "history_tokens": 200_000, "view_tokens": 100_000, "upstream": "http://a"}
        usage["window"] = 272_000
        return Event(EventKind.CALL, time.time() - days_ago * 86400, model, outcome="ok", status=200, **usage)

    store = SqlStore(create_database(str(cli.home / "onward.db")))
    flags = ("--store", "onward.db")
    await store.open()
    await store.write_batch(
        {SessionIdentity("scope", "work"): PendingWrites(2, events=[call(3, "\x1b[31mlocal"), call(0, "gpt-5.4")])}
    )
    await store.close()
    report = (await cli("savings", "--json", *flags)).json
    assert [row["day"] for row in report["days"]][1:] == [date.today().isoformat()]
    assert [row["dollars"] and row["dollars"]["paid"] for row in report["models"]] == [None, 0.25]
    assert (report["total"]["saved_share"], report["total"]["unpriced_calls"]) == (0.5, 1)
    assert "\\x1b[31mlocal" in (await cli("savings", *flags)).out
    assert (
        "Cost: $0.25. Without Onward: about $0.50. Onward saved 50.0%."
        in (await cli("savings", "--days", 1, *flags)).out
    )
    assert (await cli("savings", "--days", 0, *flags)).code == 2


def test_a_loss_is_never_worded_as_a_negative_saving():
    assert [format_share(share) for share in (0.25, -0.33, None)] == ["25.0%", "33.0% more", None]
