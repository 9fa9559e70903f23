"""The hosted providers that agents know without being told, and that speak an API which Onward manages."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from onward.upstream.address import PROVIDER_URLS

CHATGPT_URL = "https://chatgpt.com/backend-api/codex"  # A ChatGPT log-in is used here, and not at OpenAI's API.
GEMINI_URL = "https://generativelanguage.googleapis.com"

_WELL_KNOWN_PROVIDERS = ("openai", "anthropic", "openrouter", "deepseek", "groq", "mistral", "xai")
_VERTEX_MULTI_REGIONS = ("us", "eu")


def providers_with_keys(variables: Mapping[str, object], configured: Collection[str] = ()) -> dict[str, str]:
    """Return the base URL of each provider that has a key in its usual variable, or is `configured` in the agent."""
    return {
        name: PROVIDER_URLS[name]
        for name in _WELL_KNOWN_PROVIDERS
        if name in configured or variables.get(f"{name.upper()}_API_KEY")
    }


def vertex_origin(location: str) -> str:
    """Return the origin at which Vertex serves a location."""
    if location == "global":
        return "https://aiplatform.googleapis.com"
    if location in _VERTEX_MULTI_REGIONS:
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"
