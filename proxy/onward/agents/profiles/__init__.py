"""One module for each known agent. Each defines `PROFILE`, and is found without being listed anywhere.

`agents.profile` documents the fields. `swe_agent` is a short example, and `claude_code` uses nearly every field.
"""
