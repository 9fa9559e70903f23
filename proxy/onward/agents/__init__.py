"""What is particular to each known agent. A module here that defines `PROFILE` is found without being listed."""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import replace

from onward.agents.profile import Profile, merged
from onward.agents.recognition import Clues, Recogniser
from onward.agents.tools import Shapes


def found_profiles() -> dict[str, Profile]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.PROFILE.name: module.PROFILE for module in modules if hasattr(module, "PROFILE")}


PROFILES = found_profiles()
ANY_AGENT = merged("any", PROFILES.values())  # for what holds across agents: tool shapes, and tags to disarm


class Agents:
    """Gives each call its profile: one agent's marks, with every agent's tools and the configured ones."""

    def __init__(self, configured: Shapes) -> None:
        tools = {**ANY_AGENT.tools, **configured}
        self._recogniser = Recogniser(PROFILES.values())
        self._profiles = {name: replace(profile, tools=tools) for name, profile in PROFILES.items()}

    def profile(self, clues: Clues) -> Profile:
        found = self._recogniser.sender(clues)
        return self.named(found.name if found else "general")

    def named(self, name: str) -> Profile:
        return self._profiles[name]
