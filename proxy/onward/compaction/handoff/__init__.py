"""Writes the *handoff*: the one user message that replaces the compacted prefix of a history.

Apart from the summary, which a model writes, all of a handoff is quoted from the history by code.

- `builder`: divides the tokens among the handoff's sections, and assembles them. Start here.
- `sections`: the sections' names and order, and the fixed text around each.
- `quotes`: the user's messages, and the harness's standing instructions.
- `information`: which messages say something, and which are pleasantries or repeats.
- `relevance`: what the current request refers to, and how relevance fades with age.
- `action_log` and `log_candidates`: the list of what was said and done, and the ranking of what could go into it.
- `snapshot`, `task_state` and `todos`: the edited files, open to-dos, background jobs and loaded skills.
- `excerpts`, `evidence` and `search_hits`: the text of files, as past tool calls showed it.
"""
