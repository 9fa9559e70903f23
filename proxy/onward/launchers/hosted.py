"""The hosted providers that agents know without being told, and that speak an API that Onward manages."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from onward.upstream.address import PROVIDER_URLS

CHATGPT = "https://chatgpt.com/backend-api/codex"
GEMINI = "https://generativelanguage.googleapis.com"
SUBSCRIPTION_PREFIX = "sk-ant-oat"  # of the token of a Claude log-in
_NAMES = ("openai", "anthropic", "openrouter", "deepseek", "groq", "mistral", "xai")


def with_credentials(environment: Mapping[str, object], stored: Collection[str] = ()) -> dict[str, str]:
    """The base URL of each that has a key in its usual variable, or among those that the agent has `stored`."""
    return {
        name: PROVIDER_URLS[name] for name in _NAMES if name in stored or environment.get(f"{name.upper()}_API_KEY")
    }


def vertex_origin(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"
