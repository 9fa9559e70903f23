from dataclasses import replace

from onward.compaction.checkpoint import Checkpoint
from onward.core.call import CompactionSettings
from onward.core.records import SessionIdentity
from onward.history.history import MIN_MASKING_CALLS
from onward.store.session import Session
from tests.support.desk import assistant, history_of, user


async def test_only_the_very_history_is_known_to_have_been_changed_under_another_credential(store):
    history, other = (history_of([user(task), assistant("Done."), user("More.")]) for task in ("Go.", "Stop."))
    for scope, name in (("old", "one"), ("shadow-old", "two")):
        await Session(SessionIdentity(scope, name), store, CompactionSettings()).commit(
            Checkpoint(length=2, link=history.prefix_hashes[2])
        )
    asked = [("new", "one", history), ("new", "one", other), ("old", "one", history), ("new", "two", history)]
    found = [
        await Session(SessionIdentity(scope, name), store, CompactionSettings()).was_changed_elsewhere(each)
        for scope, name, each in asked
    ]
    assert found == [True, False, False, False]


async def test_so_is_that_of_a_client_that_masks_its_old_results(store):
    history = history_of([user("Go."), assistant("Done."), user("More.")])
    link = replace(history, masking_calls=MIN_MASKING_CALLS).prefix_hash_at(2)
    await Session(SessionIdentity("old", "one"), store, CompactionSettings()).commit(Checkpoint(length=2, link=link))
    assert await Session(SessionIdentity("new", "one"), store, CompactionSettings()).was_changed_elsewhere(history)
