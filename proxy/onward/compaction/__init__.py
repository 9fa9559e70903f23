"""Decides what the view of a history holds, and records that decision as a checkpoint. Nothing here does I/O.

When to act:

- `planner`: applies the remedies in order, and returns the plan for one call. Start here.
- `context`: `PlanContext`, everything that a plan may depend on.
- `policy`, `measurements` and `economics`: which remedy is due, from a few numbers about the view and the prices.
- `size_only`: a planner for forecasts, which knows only sizes.

The remedies, each of which takes a draft checkpoint and returns it unchanged or returns a new one:

- `pruning/`: shortens tool results and evicts images, while every message keeps its place.
- `compact` and `handoff/`: choose where the tail starts, and write the handoff that replaces all before it.
- `recall/`: brings hidden text back into the view.
- `sticky_parts` and `invalidation`: what must survive a compaction, and what a change makes invalid.

The result:

- `checkpoint`: the stored record of a decision.
- `edits` and `contents`: add edits to a draft checkpoint, and list what it did for the inspector.
- `layout`: turns a checkpoint and a history into the pieces of a view, which an adapter then renders.
"""
