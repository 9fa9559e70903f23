"""Open WebUI."""

from onward.agents.profile import MatchRules, Profile

PROFILE = Profile(
    "open-webui",
    session_headers={b"x-openwebui-chat-id": 40},
    signs=MatchRules(headers=(r"x-openwebui-",)),
)
