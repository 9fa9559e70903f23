"""Gemini CLI, with an API key or on Vertex. Its log-in with Google speaks another API."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from onward.launchers.base import AgentUpstream, Config, LaunchEnv, Launcher, LaunchPlan, merged, read_config, table
from onward.launchers.hosted import GEMINI, vertex_origin
from onward.launchers.pi import REDIRECT

STUDIO_URL, VERTEX_URL = "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"
SYSTEM = {"darwin": "/Library/Application Support/GeminiCli", "win32": "C:/ProgramData/gemini-cli"}


def _home(around: LaunchEnv) -> Path:
    return around.config_dir("GEMINI_CLI_HOME", "")


def _settings(around: LaunchEnv) -> Config:
    usual = around.root / SYSTEM.get(sys.platform, "/etc/gemini-cli").removeprefix("/") / "settings.json"
    system = Path(around.environment.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or usual)
    own = [each / ".gemini/settings.json" for each in (_home(around), around.cwd)]
    return merged(map(read_config, [system.with_name("system-defaults.json"), *own, system]))


def _env_file(around: LaunchEnv) -> Path | None:
    """It reads only the nearest."""
    folders = [around.cwd, *around.cwd.parents, _home(around)]
    return next(
        (file for each in folders for name in (".gemini/.env", ".env") if (file := each / name).is_file()), None
    )


def _is_a_projects(around: LaunchEnv, file: Path | None) -> bool:
    return file is not None and file not in (_home(around) / ".env", _home(around) / ".gemini/.env")


def _from_file(around: LaunchEnv) -> Config:
    return read_config(file) if (file := _env_file(around)) else {}


def _variables(around: LaunchEnv) -> Config:
    """A project that may be untrusted does not choose the network, nor where a key goes."""
    found, is_foreign = _from_file(around), _is_a_projects(around, _env_file(around))
    kept = {name: value for name, value in found.items() if not is_foreign or name.startswith(("GOOGLE_", "GEMINI_"))}
    return kept | dict(around.environment)


def _chosen(around: LaunchEnv) -> str:
    return str(table(_settings(around), "security", "auth").get("selectedType", ""))


def _upstreams(around: LaunchEnv) -> dict[str, AgentUpstream]:
    variables, chosen = _variables(around), _chosen(around)
    if chosen == "vertex-ai" or (not chosen and variables.get("GOOGLE_GENAI_USE_VERTEXAI") == "true"):
        is_express = variables.get("GOOGLE_API_KEY") or not variables.get("GOOGLE_CLOUD_LOCATION")
        name, usual = VERTEX_URL, vertex_origin("global" if is_express else variables["GOOGLE_CLOUD_LOCATION"])
    elif chosen in ("gemini-api-key", "gateway") or (not chosen and variables.get("GEMINI_API_KEY")):
        name, usual = STUDIO_URL, GEMINI
    else:
        return {}
    if not chosen and variables.get("GOOGLE_GENAI_USE_GCA") == "true":
        return {}
    if variables.get(name) and name not in around.environment and _is_a_projects(around, _env_file(around)):
        return {
            name: AgentUpstream("", doubt=f"This project's .env sets {name}, which counts only if you have trusted it")
        }
    return {name: AgentUpstream(variables.get(name) or usual)}


def _point(around: LaunchEnv, urls: Mapping[str, str], _: Path) -> LaunchPlan:
    if _chosen(around) or VERTEX_URL in urls or _variables(around).get(STUDIO_URL):
        return LaunchPlan(around.arguments, urls)
    # The variable would make it take itself to be behind a gateway, which it refuses unless that was chosen.
    script = f"{REDIRECT % json.dumps([[GEMINI, urls[STUDIO_URL]]])}\nredirect();"
    options = f"{around.environment.get('NODE_OPTIONS', '')} --import=data:text/javascript,{quote(script, safe=':/')}"
    return LaunchPlan(around.arguments, {"NODE_OPTIONS": options.strip()})


ADVICE = (
    "Give it GEMINI_API_KEY, or set it up for Vertex. Its log-in with Google uses an API that Onward cannot manage."
)
LAUNCHER = Launcher("gemini", _upstreams, _point, ADVICE, _variables, "--resume latest")
