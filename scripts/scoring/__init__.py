"""Scores a proxy by replaying recorded sessions through it. This package is not part of the wheel.

No model takes part. The agent's calls are fixed recordings and the provider is a script, so a score shows what a proxy
keeps in view by construction, and what those calls cost. docs/scores.md defines each score.

The commands:

- `cli`: `scripts/score`, which runs the two replays.
- `fetch`: `scripts/fetch-recordings`, which downloads the files that `recordings.toml` lists. `trajectories` takes a
  conversation out of a benchmark's result file.
- `overhead`: `scripts/benchmark overhead`, which times a proxy beside `relay`.

The input:

- `recording`: `Recording`, the one form that both replays play.
- `loading` reads a file. `conversion` turns what Onward's log readers return into a recording, and `fitting` derives
  what a log does not state.
- `messages`: the text and the size of a chat message.
- `needs`: what the real agent needed to have in view at each call.

The replays:

- `small_window` plays against `chat_provider`.
- `timed` plays `native_requests` against `billing_provider`, and moves the proxy's time with `clock/`.
- `servers`, `prices`, `stand_ins` and `tally` serve both.
"""
