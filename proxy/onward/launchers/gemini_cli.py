"""The launcher for Gemini CLI, with an API key or on Vertex. Its log-in with Google uses an API that is not managed."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from onward.json_codec import get_object
from onward.launchers.base import AgentUpstream, LaunchEnv, Launcher, LaunchPlan
from onward.launchers.config_files import Config, find_nearest_file, read_config, read_configs
from onward.launchers.hosted import GEMINI_URL, vertex_origin
from onward.launchers.node_redirect import build_redirect_script

STUDIO_URL_VARIABLE = "GOOGLE_GEMINI_BASE_URL"
VERTEX_URL_VARIABLE = "GOOGLE_VERTEX_BASE_URL"
SYSTEM_SETTINGS_DIRS = {"darwin": "/Library/Application Support/GeminiCli", "win32": "C:/ProgramData/gemini-cli"}
DEFAULT_SYSTEM_SETTINGS_DIR = "/etc/gemini-cli"
ENV_FILE_NAMES = (".gemini/.env", ".env")


class GeminiCliLauncher(Launcher):
    """Starts Gemini CLI. It has one upstream, which is named by the variable that sets its base URL."""

    command = "gemini"
    advice = "Set GEMINI_API_KEY, or set up Vertex AI. The Google log-in uses an API that Onward cannot compact."
    resume_arguments = "--resume latest"

    def read_variables(self, env: LaunchEnv) -> Config:
        """Return the variables with the nearest `.env` file, which does not override them.

        A project may be untrusted, so its file gives only Google's own variables, and no proxy or certificate.
        """
        env_file = _find_env_file(env)
        from_file = read_config(env_file) if env_file else {}
        if _has_project_env_file(env):
            from_file = {name: value for name, value in from_file.items() if name.startswith(("GOOGLE_", "GEMINI_"))}
        return {**from_file, **env.environment}

    def find_upstreams(self, env: LaunchEnv) -> dict[str, AgentUpstream]:
        """Return Vertex or AI Studio, by the kind of authentication that the settings or the variables choose."""
        variables = self.read_variables(env)
        auth_type = _selected_auth_type(env) or _infer_auth_type(variables)
        if auth_type == "vertex-ai":
            name = VERTEX_URL_VARIABLE
            default_url = vertex_origin(_vertex_location(variables))
        elif auth_type in ("gemini-api-key", "gateway"):
            name = STUDIO_URL_VARIABLE
            default_url = GEMINI_URL
        else:
            return {}
        if variables.get(name) and name not in env.environment and _has_project_env_file(env):
            reason = f"This project's .env sets {name}, which applies only if you trust the project"
            return {name: AgentUpstream("", unknown_reason=reason)}
        return {name: AgentUpstream(variables.get(name) or default_url)}

    def plan_launch(self, env: LaunchEnv, urls: Mapping[str, str], scratch_dir: Path) -> LaunchPlan:
        """Set the base URL's variable where that is safe, and otherwise redirect the calls with a script."""
        if _selected_auth_type(env) or VERTEX_URL_VARIABLE in urls or self.read_variables(env).get(STUDIO_URL_VARIABLE):
            return LaunchPlan(env.arguments, urls)
        # Here the variable would make Gemini CLI infer a gateway, which it refuses unless its settings select one.
        script = build_redirect_script({GEMINI_URL: urls[STUDIO_URL_VARIABLE]}) + "\nredirect();"
        import_option = f"--import=data:text/javascript,{quote(script, safe=':/')}"
        node_options = f"{env.environment.get('NODE_OPTIONS', '')} {import_option}".strip()
        return LaunchPlan(env.arguments, {"NODE_OPTIONS": node_options})


def _gemini_home(env: LaunchEnv) -> Path:
    return env.config_dir("GEMINI_CLI_HOME", "")


def _selected_auth_type(env: LaunchEnv) -> str:
    """Return the kind of authentication that Gemini CLI's settings select, or an empty string."""
    system_dir = env.root / SYSTEM_SETTINGS_DIRS.get(sys.platform, DEFAULT_SYSTEM_SETTINGS_DIR).removeprefix("/")
    system_file = Path(env.environment.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or system_dir / "settings.json")
    user_files = [directory / ".gemini/settings.json" for directory in (_gemini_home(env), env.cwd)]
    settings = read_configs([system_file.with_name("system-defaults.json"), *user_files, system_file])
    return str(get_object(settings, "security", "auth").get("selectedType", ""))


def _infer_auth_type(variables: Config) -> str:
    """Return the kind of authentication that Gemini CLI takes from its variables when its settings select none."""
    if variables.get("GOOGLE_GENAI_USE_GCA") == "true":
        return "oauth-personal"
    if variables.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        return "vertex-ai"
    if variables.get("GEMINI_API_KEY"):
        return "gemini-api-key"
    return ""


def _vertex_location(variables: Config) -> str:
    if variables.get("GOOGLE_API_KEY"):  # Vertex's express mode has no location.
        return "global"
    return variables.get("GOOGLE_CLOUD_LOCATION") or "global"


def _find_env_file(env: LaunchEnv) -> Path | None:
    """Return the one `.env` file that Gemini CLI reads, which is the nearest."""
    return find_nearest_file([*env.cwd_and_parents, _gemini_home(env)], *ENV_FILE_NAMES)


def _has_project_env_file(env: LaunchEnv) -> bool:
    """Return whether that file belongs to a project, and is not one of the user's own in the home directory."""
    env_file = _find_env_file(env)
    return env_file is not None and env_file not in [_gemini_home(env) / name for name in ENV_FILE_NAMES]
