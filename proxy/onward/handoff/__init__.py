"""The parts of the handoff that code writes."""
