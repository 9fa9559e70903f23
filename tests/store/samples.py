"""One record of each kind, with every field set, and a store that holds them all.

`version_1.*.sql` are dumps of that store. Later releases may add to these records but must still read these values.
"""

from onward.compaction.checkpoint import Action, Checkpoint, Edit, Handoff, Section, Summary, Trigger
from onward.core.state import Limits, Reason, Suppression
from onward.store import memories
from onward.store.records import Activity, Event, EventKind, Identity
from onward.store.store import Store
from onward.transcript.history import Weight
from onward.transcript.tokens import Baseline

AWKWARD = "nul \0, half a pair \ud83d, 中文, 🙂, 'quotes' ? $1 \\"
WHO = Identity("scope", "first")
OTHER = Identity("scope", "second")
LINK = bytes(range(32))
HANDOFF = Handoff(
    (Section("request", "Port the parser.", 4), Section("summary", AWKWARD, 20)),
    ((0, 1),),
    Weight(24, 20, 1, 90),
    6,
    True,
)
CHECKPOINT = Checkpoint(
    id="c0ffee",
    length=9,
    link=LINK,
    budget=1 << 40,
    fold=5,
    handoff=HANDOFF,
    edits={7: Edit({0: AWKWARD, 2: None}, "recalled", Weight(300, 200, 1, 1200))},
    actions=(Action.PRUNE, Action.COMPACT),
    trigger=Trigger.CONTEXT_ERROR,
    tokens_before=9000,
    tokens_after=2000,
)
SUMMARY = Summary(6, LINK, f"1. The parser uses a packrat cache.\n2. 数据库迁移失败了\n3. {AWKWARD}")
BASELINE = Baseline("model", "c0ffee", 9, LINK, 2000, 2100, 1900, 12_000, 1_790_000_000.123456)
SUPPRESSION = Suppression(Reason.QUOTA, 2, 20, "model", "hash", 9, LINK)
LIMITS = Limits(8192, 6000, 1 << 20, 4_000_000_000.25)
EVENTS = [
    Event(EventKind.CALL, 1_790_000_000.5, AWKWARD, "chat", "compact", "threshold", "c0ffee", "ok", 200),
    Event(EventKind.SUMMARY, 1_790_000_001.5, outcome="ok", summary_characters=70, attempts=1, seconds=1.25),
]


async def fill(store: Store) -> None:
    await store.commit(WHO, "", CHECKPOINT)
    await store.add_summary(WHO.key, SUMMARY, memories.keeping(store, WHO, "bank", "conversation", SUMMARY.text))
    await store.put(WHO, "suppression", SUPPRESSION)
    await store.put(WHO, "supplied", AWKWARD)
    await store.put(WHO, "compact", "the parser")
    await store.record({WHO: Activity(3, [BASELINE], ["mark"], EVENTS)})
    await store.learn("subject", LIMITS)
