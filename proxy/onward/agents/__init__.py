"""What is particular to each known agent. A module here that defines `PROFILE` is found without being listed."""

from __future__ import annotations

import importlib
import pkgutil

from onward.agents.profile import Profile, merged


def found_profiles() -> dict[str, Profile]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.PROFILE.name: module.PROFILE for module in modules if hasattr(module, "PROFILE")}


PROFILES = found_profiles()
ANY_AGENT = merged("any", PROFILES.values())
