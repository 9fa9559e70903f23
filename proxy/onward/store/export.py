"""A handoff as a document, to carry on from without Onward."""

from __future__ import annotations

import time

from onward.store.catalogue import Json


def markdown(session: str, checkpoint: Json) -> str:
    """`checkpoint` is as `catalogue.latest_handoff` gives it."""
    made = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(checkpoint["created"]))
    note = f"Made on {made}, in place of the first {checkpoint['folded_messages']:,} messages."
    texts = [part["text"] for part in checkpoint["handoff"]["parts"]]
    return "\n\n".join([f"# Handoff of session {session}", f"{note}\nLater messages are not in it.", *texts])
