"""The profile of Open WebUI, a chat interface that is known only by its headers."""

from onward.agents.profile import MatchRules, Profile

PROFILE = Profile(
    "open-webui",
    session_headers={b"x-openwebui-chat-id": 40},
    match_rules=MatchRules(headers=(r"x-openwebui-",)),
)
