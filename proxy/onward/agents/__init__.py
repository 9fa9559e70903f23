"""What is particular to each known agent. A module here that defines `PROFILE` is found without being listed."""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import replace

from onward.agents.detection import Recogniser, RequestFingerprint
from onward.agents.profile import Profile, merged
from onward.agents.tools import ToolKind, ToolSpecs


def found_profiles() -> dict[str, Profile]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.PROFILE.name: module.PROFILE for module in modules if hasattr(module, "PROFILE")}


PROFILES = found_profiles()
MERGED_PROFILE = merged("any", PROFILES.values())  # for what holds across agents: tool shapes, and tags to disarm


def _borrowed_tools(profile: Profile) -> ToolSpecs:
    """Return every agent's tools. A name that is only another agent's shell is marked as a guess.

    `monitor`, `terminal` and `exec` are shells in some agents, and may drive a machine in others.
    """
    tools = dict(MERGED_PROFILE.tools)
    for name, shape in tools.items():
        if shape.kind is ToolKind.RUN and name not in profile.tools and name != "bash":
            tools[name] = replace(shape, is_guess=True)
    return tools


class ProfileRegistry:
    """Gives each call its profile: one agent's marks, with every agent's tools and the configured ones."""

    def __init__(self, configured: ToolSpecs) -> None:
        self._recogniser = Recogniser(PROFILES.values())
        self._profiles = {
            name: replace(profile, tools={**_borrowed_tools(profile), **configured})
            for name, profile in PROFILES.items()
        }

    def detect(self, clues: RequestFingerprint) -> Profile:
        found = self._recogniser.sender(clues)
        return self.by_name(found.name if found else "general")

    def by_name(self, name: str) -> Profile:
        return self._profiles[name]
