"""What is cached on a transcript must not keep it alive."""

import gc
import weakref

from onward.agents import MERGED_PROFILE
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction.recall.sources import Sources
from onward.history.history import History


def test_a_transcript_with_its_sources_is_freed_without_a_collection():
    transcript = AnalyzedHistory(History(), MERGED_PROFILE, len)
    transcript.once(Sources)
    reference = weakref.ref(transcript)
    gc.disable()
    try:
        del transcript
        assert reference() is None
    finally:
        gc.enable()
