import time
from types import SimpleNamespace

from onward.core.state import Limits
from onward.limits.models import GUESSED_SECONDS, Models
from onward.store.locations import database_at
from onward.store.store import Store


async def test_a_stated_limit_does_not_prolong_a_guess(tmp_path, monkeypatch):
    store = Store(database_at(str(tmp_path / "onward.db")))
    await store.open()
    models = Models(lambda _: None, store)
    target = SimpleNamespace(subject="s", model="m", upstream=SimpleNamespace(address="x"))
    await models.learn(target, Limits(guessed=20_000))
    await models.learn(target, Limits(size=5_000_000))
    await store.close()
    assert models.about(target).limits_at(time.time()).guessed == 20_000
    later = models.about(target).limits_at(time.time() + GUESSED_SECONDS + 1)
    assert (later.guessed, later.size) == (None, 5_000_000)
