"""Makes the installed service's settings file the default for commands, so that they find the service's store."""

from __future__ import annotations

import argparse
import os

from onward.service.paths import service_settings_path

# With one of these, a command is about another proxy, and the keys in the service's file are not meant for it.
_OVERRIDING_OPTIONS = ("config", "store", "upstream", "anthropic_upstream", "summaries_from")


def overrides_service_settings(options: argparse.Namespace) -> bool:
    """Return whether a flag or a variable names a settings file, a store or an upstream."""
    return any(getattr(options, name, None) or os.environ.get(f"ONWARD_{name.upper()}") for name in _OVERRIDING_OPTIONS)


def default_to_service_settings(options: argparse.Namespace) -> None:
    """Set `options.config` to the service's file, if the service is installed and the options name nothing else."""
    if not overrides_service_settings(options) and service_settings_path().exists():
        options.config = str(service_settings_path())
