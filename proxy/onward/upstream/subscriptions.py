"""Tells a subscription's log-in token from an API key.

Such a token is meant for the vendor's own client, so Onward relays the client's calls with it, and makes no model call
of its own. Nothing here verifies a token, so no answer may decide whose session a request belongs to.
"""

from __future__ import annotations

import base64

from onward.json_codec import get_object, try_decode_json
from onward.upstream.headers import Headers, find_credentials, get_header

CLAUDE_LOGIN_PREFIX = "sk-ant-oat"  # The token of a Claude subscription begins with this.
CHATGPT_ACCOUNT_HEADER = b"chatgpt-account-id"
CHATGPT_CLAIM = "https://api.openai.com/auth"  # The token of a ChatGPT subscription is a JWT with this claim.


def has_login_token(headers: Headers) -> bool:
    """Return whether a request is authenticated with the log-in token of a Claude or ChatGPT subscription."""
    names_chatgpt_account = bool(get_header(headers, CHATGPT_ACCOUNT_HEADER))
    for credential in find_credentials(headers):
        if credential.startswith(CLAUDE_LOGIN_PREFIX) or _has_chatgpt_claim(credential):
            return True
        if names_chatgpt_account and not credential.startswith("sk-"):
            return True
    return False


def _has_chatgpt_claim(credential: str) -> bool:
    try:
        _, payload, _ = credential.split(".")
        claims = try_decode_json(base64.urlsafe_b64decode(payload + "=="))
    except ValueError:
        return False
    return bool(get_object(claims, CHATGPT_CLAIM))
