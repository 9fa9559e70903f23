"""Open WebUI."""

from onward.agents.profile import Profile

PROFILE = Profile(
    "open-webui",
    session_headers={b"x-openwebui-chat-id": 40},
)
