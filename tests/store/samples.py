"""One record of each kind, with every field set, and a store that holds them all.

`version_1.*.sql` are dumps of that store. Later releases may add to these records but must still read these values.
"""

from onward.compaction.checkpoint import Action, Checkpoint, Handoff, HandoffSection, MessageEdit, Summary, Trigger
from onward.core.records import Backoff, FailureReason, LearnedLimits, SessionIdentity
from onward.history.history import Size
from onward.history.tokens import UsageSample
from onward.store import memories
from onward.store.models import Event, EventKind, PendingWrites
from onward.store.sql_store import SqlStore

AWKWARD = "nul \0, half a pair \ud83d, 中文, 🙂, 'quotes' ? $1 \\"
SESSION = SessionIdentity("scope", "first")
OTHER_SESSION = SessionIdentity("scope", "second")
PREFIX_HASH = bytes(range(32))
HANDOFF = Handoff(
    (HandoffSection("request", "Port the parser.", 4), HandoffSection("summary", AWKWARD, 20)),
    ((0, 1),),
    Size(24, 20, 1, 90),
    6,
    True,
)
CHECKPOINT = Checkpoint(
    id="c0ffee",
    length=9,
    link=PREFIX_HASH,
    budget=1 << 40,
    fold=5,
    handoff=HANDOFF,
    edits={7: MessageEdit({0: AWKWARD, 2: None}, "recalled", Size(300, 200, 1, 1200))},
    actions=(Action.PRUNE, Action.COMPACT),
    trigger=Trigger.CONTEXT_ERROR,
    tokens_before=9000,
    tokens_after=2000,
)
SUMMARY = Summary(6, PREFIX_HASH, f"1. The parser uses a packrat cache.\n2. 数据库迁移失败了\n3. {AWKWARD}")
USAGE_SAMPLE = UsageSample("model", "c0ffee", 9, PREFIX_HASH, 2000, 2100, 1900, 12_000, 1_790_000_000.123456)
BACKOFF = Backoff(FailureReason.QUOTA, 2, 20, "model", "hash", 9, PREFIX_HASH)
LIMITS = LearnedLimits(8192, 6000, 1 << 20, 4_000_000_000.25)
EVENTS = [
    Event(EventKind.CALL, 1_790_000_000.5, AWKWARD, "chat", "compact", "threshold", "c0ffee", "ok", 200),
    Event(EventKind.SUMMARY, 1_790_000_001.5, outcome="ok", summary_characters=70, attempts=1, seconds=1.25),
]


async def store_samples(store: SqlStore) -> None:
    await store.commit_checkpoint(SESSION, "", CHECKPOINT)
    await store.add_summary(
        SESSION.key, SUMMARY, memories.memory_statements(store, SESSION, "bank", "conversation", SUMMARY.text)
    )
    await store.set_session_field(SESSION, "suppression", BACKOFF)
    await store.set_session_field(SESSION, "supplied", AWKWARD)
    await store.set_session_field(SESSION, "compact", "the parser")
    await store.write_batch({SESSION: PendingWrites(3, [USAGE_SAMPLE], ["mark"], EVENTS)})
    await store.save_limits("subject", LIMITS)
