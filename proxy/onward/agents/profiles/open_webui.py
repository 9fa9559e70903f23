"""The profile of Open WebUI, a chat interface that is known only by its headers."""

from onward.agents.profile import MatchRules, Profile

PROFILE = Profile(
    "open-webui",
    session_headers={b"x-openwebui-chat-id": 40},
    match_rules=MatchRules(headers=(r"x-openwebui-",)),
    # Its prompts for a title, tags and follow-up questions paste the chat under this line.
    side_call=MatchRules(last_user_texts=(r"<chat_history>$",)),
)
