"""What is cached on a transcript must not keep it alive."""

import gc
import weakref

from onward.agents import ANY_AGENT
from onward.recall.sources import Sources
from onward.transcript.history import History
from onward.transcript.transcript import Transcript


def test_a_transcript_with_its_sources_is_freed_without_a_collection():
    transcript = Transcript(History(), ANY_AGENT, len)
    transcript.once(Sources)
    reference = weakref.ref(transcript)
    gc.disable()
    try:
        del transcript
        assert reference() is None
    finally:
        gc.enable()
