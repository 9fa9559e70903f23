"""How long learned limits hold."""

import time
from types import SimpleNamespace

from onward.core.records import LearnedLimits
from onward.limits.registry import GUESSED_LIMIT_SECONDS, ModelRegistry
from onward.store.backends.factory import create_database
from onward.store.sql_store import SqlStore


async def test_a_stated_limit_does_not_prolong_a_guess(tmp_path, monkeypatch):
    store = SqlStore(create_database(str(tmp_path / "onward.db")))
    await store.open()
    registry = ModelRegistry(lambda _: None, store)
    target = SimpleNamespace(model_key="s", model="m", upstream=SimpleNamespace(address="x"))
    await registry.learn_limits(target, LearnedLimits(guessed=20_000))
    await registry.learn_limits(target, LearnedLimits(size=5_000_000))
    await store.close()
    assert registry.known_model(target).limits_at(time.time()).guessed == 20_000
    later = registry.known_model(target).limits_at(time.time() + GUESSED_LIMIT_SECONDS + 1)
    assert (later.guessed, later.size) == (None, 5_000_000)
