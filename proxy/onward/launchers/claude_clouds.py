"""Where Claude Code's calls go under each of its CLAUDE_CODE_USE_* settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from onward.errors import SettingError
from onward.launchers.base import AgentUpstream
from onward.launchers.hosted import vertex_origin

Variables = Mapping[str, str]


class Cloud(NamedTuple):
    name: str  # as in CLAUDE_CODE_USE_ and CLAUDE_CODE_SKIP_
    variable: str  # of its base URL
    usual: Callable[[Variables], str]  # the URL without that; empty if it cannot be told
    aws_key: str = ""  # the variable of a key that takes the place of a signature; empty where none is signed


def _at_aws(pattern: str) -> Callable[[Variables], str]:
    return lambda variables: pattern.format(region) if (region := _aws_region(variables)) else ""


def _aws_region(variables: Variables) -> str:
    """Empty if it is left to a profile, or if the small model has another."""
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION", "")
    is_unusual = _is_on(variables, "AWS_USE_FIPS_ENDPOINT") or region.startswith("cn-")
    return "" if is_unusual or (variables.get("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION") or region) != region else region


def _bedrock(variables: Variables) -> str:
    return variables.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME") or _at_aws("https://bedrock-runtime.{}.amazonaws.com")(
        variables
    )


def _vertex(variables: Variables) -> str:
    of_models = (value for name, value in variables.items() if name.startswith("VERTEX_REGION_") and value)
    regions = {variables.get("CLOUD_ML_REGION", ""), *of_models}
    return f"{vertex_origin(*regions)}/v1" if len(regions) == 1 and all(regions) else ""


def _foundry(variables: Variables) -> str:
    resource = variables.get("ANTHROPIC_FOUNDRY_RESOURCE")
    return f"https://{resource}.services.ai.azure.com/anthropic" if resource else ""


CLOUDS = (
    Cloud("BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL", _bedrock, "AWS_BEARER_TOKEN_BEDROCK"),
    Cloud(
        "MANTLE",
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        _at_aws("https://bedrock-mantle.{}.api.aws/anthropic"),
        "AWS_BEARER_TOKEN_BEDROCK",
    ),
    Cloud(
        "ANTHROPIC_AWS",
        "ANTHROPIC_AWS_BASE_URL",
        _at_aws("https://aws-external-anthropic.{}.api.aws"),
        "ANTHROPIC_AWS_API_KEY",
    ),
    Cloud("VERTEX", "ANTHROPIC_VERTEX_BASE_URL", _vertex),
    Cloud("FOUNDRY", "ANTHROPIC_FOUNDRY_BASE_URL", _foundry),
    Cloud("ANTHROPIC_GOOGLE_CLOUD", "ANTHROPIC_GOOGLE_CLOUD_BASE_URL", lambda variables: ""),
)


def _is_on(variables: Variables, name: str) -> bool:
    return variables.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def upstreams(variables: Variables) -> dict[str, AgentUpstream]:
    """Named by the variable that moves each. Empty if it uses Anthropic's own API. Raises SettingError."""
    if _is_on(variables, "CLAUDE_CODE_USE_GATEWAY"):
        raise SettingError(
            "With CLAUDE_CODE_USE_GATEWAY, Claude Code signs in to a gateway that Onward cannot stand for."
        )
    found = {}
    for cloud in (each for each in CLOUDS if _is_on(variables, f"CLAUDE_CODE_USE_{each.name}")):
        url = variables.get(cloud.variable) or cloud.usual(variables)
        is_unsigned = variables.get(cloud.aws_key) or _is_on(variables, f"CLAUDE_CODE_SKIP_{cloud.name}_AUTH")
        doubt = "" if url else f"Claude Code's variables give no one address for CLAUDE_CODE_USE_{cloud.name}"
        found[cloud.variable] = AgentUpstream(url, doubt=doubt, is_signed=bool(cloud.aws_key and not is_unsigned))
    return found
