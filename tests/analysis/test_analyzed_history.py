"""What is cached on an analyzed history must not keep it alive."""

import gc
import weakref

from onward.agents import MERGED_PROFILE
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction.recall.sources import map_sources
from onward.history.history import History


def test_an_analyzed_history_with_its_source_map_is_freed_without_a_collection():
    analysis = AnalyzedHistory(History(), MERGED_PROFILE, len)
    map_sources(analysis)
    reference = weakref.ref(analysis)
    gc.disable()
    try:
        del analysis
        assert reference() is None
    finally:
        gc.enable()
