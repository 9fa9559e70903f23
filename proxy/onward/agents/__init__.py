"""What Onward knows about particular agents, such as Claude Code and Codex.

Each agent has a `Profile`, which is pure data: how to recognise its requests, how its harness marks the text that it
injects, what its tools do, and when it compacts by itself. The *harness* is the agent's program, as opposed to its
model or its user. The code that applies a profile to a history is in `analysis`.

- `profiles/`: one module for each agent. To add an agent, add a module there that defines `PROFILE`.
- `profile`: the `Profile` type and its parts.
- `tools`: what a tool does, whatever it is called.
- `detection`: which agent sent a request, and for what purpose.
"""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import replace

from onward.agents import profiles
from onward.agents.detection import AgentDetector, RequestFingerprint
from onward.agents.profile import Profile, merge_profiles
from onward.agents.tools import ToolKind, ToolSpecs

FALLBACK_PROFILE_NAME = "general"


def load_profiles() -> dict[str, Profile]:
    """Import every module in `profiles/`, and return their profiles by name."""
    module_names = (f"{profiles.__name__}.{module.name}" for module in pkgutil.iter_modules(profiles.__path__))
    modules = map(importlib.import_module, module_names)
    return {module.PROFILE.name: module.PROFILE for module in modules}


PROFILES = load_profiles()
# This serves for what holds across agents: what a tool of some name does, and which tags must be disarmed in a quote.
MERGED_PROFILE = merge_profiles("any", PROFILES.values())


class ProfileRegistry:
    """Gives each request its profile: one agent's markers, with every agent's tools and the configured ones."""

    def __init__(self, configured_tools: ToolSpecs) -> None:
        self._detector = AgentDetector(PROFILES.values())
        self._profiles = {
            name: replace(profile, tools={**_all_known_tools(profile), **configured_tools})
            for name, profile in PROFILES.items()
        }

    def detect(self, fingerprint: RequestFingerprint) -> Profile:
        """Return the profile of the agent that sent a request, or the general one if the agent is unknown."""
        detected = self._detector.detect(fingerprint)
        return self.by_name(detected.name if detected else FALLBACK_PROFILE_NAME)

    def by_name(self, name: str) -> Profile:
        """Return the profile with this name. Raises KeyError."""
        return self._profiles[name]


def _all_known_tools(profile: Profile) -> ToolSpecs:
    """Return every agent's tools, as `profile` should see them. Another agent's shell is marked as a guess.

    `monitor`, `terminal` and `exec` are shells in some agents, and may drive a machine in others.
    """
    tools = dict(MERGED_PROFILE.tools)
    for name, spec in MERGED_PROFILE.tools.items():
        if spec.kind is ToolKind.RUN and name not in profile.tools and name != "bash":
            tools[name] = replace(spec, is_guess=True)
    return tools
