"""What is particular to each known agent. A module here that defines `PROFILE` is found without being listed."""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import replace

from onward.agents.profile import Profile, merged
from onward.agents.recognition import Clues, Recogniser
from onward.agents.tools import Does, Shapes


def found_profiles() -> dict[str, Profile]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.PROFILE.name: module.PROFILE for module in modules if hasattr(module, "PROFILE")}


PROFILES = found_profiles()
ANY_AGENT = merged("any", PROFILES.values())  # for what holds across agents: tool shapes, and tags to disarm


def _borrowed_tools(profile: Profile) -> Shapes:
    """Return every agent's tools. A name that is only another agent's shell is marked as a guess.

    `monitor`, `terminal` and `exec` are shells in some agents, and may drive a machine in others.
    """
    tools = dict(ANY_AGENT.tools)
    for name, shape in tools.items():
        if shape.does is Does.RUN and name not in profile.tools and name != "bash":
            tools[name] = replace(shape, is_guess=True)
    return tools


class Agents:
    """Gives each call its profile: one agent's marks, with every agent's tools and the configured ones."""

    def __init__(self, configured: Shapes) -> None:
        self._recogniser = Recogniser(PROFILES.values())
        self._profiles = {
            name: replace(profile, tools={**_borrowed_tools(profile), **configured})
            for name, profile in PROFILES.items()
        }

    def profile(self, clues: Clues) -> Profile:
        found = self._recogniser.sender(clues)
        return self.named(found.name if found else "general")

    def named(self, name: str) -> Profile:
        return self._profiles[name]
