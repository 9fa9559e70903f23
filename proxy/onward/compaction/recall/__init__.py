"""Brings text that has left the view back into it.

The client resends its whole history with every request, so nothing that Onward hides is lost. It comes back when the
model asks for it (see `analysis.recall_channel`), when it bears on the user's new message, and when a tool says
"unchanged" about a result that the model can no longer see.

- `insertion`: puts recalled text into a checkpoint, in each of those three cases. Start here.
- `answers`: writes the answer to a search, a reference or a range of references.
- `search`: chooses the passages that match a query.
- `index` and `terms`: the full-text index of a history, and how text in any script is split into search terms.
- `sources`: where each passage comes from, which decides how much a match in it is worth.
- `unchanged`: finds the earlier result that an "unchanged" refers to.
"""
