"""Open WebUI."""

from onward.agents.profile import Profile, Signs

PROFILE = Profile(
    "open-webui",
    session_headers={b"x-openwebui-chat-id": 40},
    signs=Signs(headers=(r"x-openwebui-",)),
)
