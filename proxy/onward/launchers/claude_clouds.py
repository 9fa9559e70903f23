"""Where Claude Code sends its calls when a CLAUDE_CODE_USE_* variable selects a cloud, such as Bedrock or Vertex."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from onward.errors import SettingError
from onward.launchers.base import AgentUpstream
from onward.launchers.hosted import vertex_origin

Variables = Mapping[str, str]


class Cloud(NamedTuple):
    """One of the clouds that Claude Code can call.

    Attributes:
        name: The cloud's name in CLAUDE_CODE_USE_NAME and CLAUDE_CODE_SKIP_NAME_AUTH.
        url_variable: The variable that sets its base URL.
        default_url: Works out the base URL when that variable is not set. It returns "" if the URL cannot be told.
        aws_key_variable: For a cloud whose calls are signed for AWS, the variable of a key that replaces the signature.
    """

    name: str
    url_variable: str
    default_url: Callable[[Variables], str]
    aws_key_variable: str = ""


def _bedrock_url(variables: Variables) -> str:
    if endpoint := variables.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"):
        return endpoint
    return _regional_aws_url("https://bedrock-runtime.{region}.amazonaws.com", variables)


def _mantle_url(variables: Variables) -> str:
    return _regional_aws_url("https://bedrock-mantle.{region}.api.aws/anthropic", variables)


def _anthropic_aws_url(variables: Variables) -> str:
    return _regional_aws_url("https://aws-external-anthropic.{region}.api.aws", variables)


def _vertex_url(variables: Variables) -> str:
    """Return Vertex's URL, unless the region is not set or some model is given a region of its own."""
    region = variables.get("CLOUD_ML_REGION", "")
    model_regions = {value for name, value in variables.items() if name.startswith("VERTEX_REGION_") and value}
    if not region or model_regions - {region}:
        return ""
    return f"{vertex_origin(region)}/v1"


def _foundry_url(variables: Variables) -> str:
    resource = variables.get("ANTHROPIC_FOUNDRY_RESOURCE")
    return f"https://{resource}.services.ai.azure.com/anthropic" if resource else ""


def _unknown_url(variables: Variables) -> str:
    return ""


CLOUDS = (
    Cloud("BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL", _bedrock_url, "AWS_BEARER_TOKEN_BEDROCK"),
    Cloud("MANTLE", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", _mantle_url, "AWS_BEARER_TOKEN_BEDROCK"),
    Cloud("ANTHROPIC_AWS", "ANTHROPIC_AWS_BASE_URL", _anthropic_aws_url, "ANTHROPIC_AWS_API_KEY"),
    Cloud("VERTEX", "ANTHROPIC_VERTEX_BASE_URL", _vertex_url),
    Cloud("FOUNDRY", "ANTHROPIC_FOUNDRY_BASE_URL", _foundry_url),
    Cloud("ANTHROPIC_GOOGLE_CLOUD", "ANTHROPIC_GOOGLE_CLOUD_BASE_URL", _unknown_url),
)


def find_cloud_upstreams(variables: Variables) -> dict[str, AgentUpstream]:
    """Return the selected clouds, each under its `url_variable`. Raises SettingError.

    The result is empty if Claude Code uses Anthropic's own API.
    """
    if _is_enabled(variables, "CLAUDE_CODE_USE_GATEWAY"):
        raise SettingError("With CLAUDE_CODE_USE_GATEWAY, Claude Code signs in to a gateway, and cannot use Onward.")
    return {
        cloud.url_variable: _cloud_upstream(cloud, variables)
        for cloud in CLOUDS
        if _is_enabled(variables, f"CLAUDE_CODE_USE_{cloud.name}")
    }


def _cloud_upstream(cloud: Cloud, variables: Variables) -> AgentUpstream:
    url = variables.get(cloud.url_variable) or cloud.default_url(variables)
    unknown_reason = ""
    if not url:
        unknown_reason = f"Claude Code's variables do not name a single base URL for CLAUDE_CODE_USE_{cloud.name}"
    has_key = bool(variables.get(cloud.aws_key_variable))
    skips_auth = _is_enabled(variables, f"CLAUDE_CODE_SKIP_{cloud.name}_AUTH")
    is_aws_signed = bool(cloud.aws_key_variable) and not has_key and not skips_auth
    return AgentUpstream(url, unknown_reason=unknown_reason, is_aws_signed=is_aws_signed)


def _regional_aws_url(template: str, variables: Variables) -> str:
    """Put the AWS region into a URL. Return an empty string unless the variables give a single, ordinary region."""
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    if not region:  # It is left to an AWS profile.
        return ""
    small_model_region = variables.get("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION") or region
    has_other_domain = _is_enabled(variables, "AWS_USE_FIPS_ENDPOINT") or region.startswith("cn-")
    if small_model_region != region or has_other_domain:
        return ""
    return template.format(region=region)


def _is_enabled(variables: Variables, name: str) -> bool:
    return variables.get(name, "").strip().lower() in ("1", "true", "yes", "on")
