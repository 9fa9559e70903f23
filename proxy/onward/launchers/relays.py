"""Planning the proxies that an agent needs: one for each upstream, so that no key can reach another provider."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onward.errors import SettingError
from onward.launchers.base import AgentUpstream, LaunchEnv, Launcher
from onward.settings import Settings
from onward.upstream.address import Address


@dataclass(frozen=True, slots=True)
class Relay:
    """One proxy to start for an agent.

    Attributes:
        name: The launcher's name for the upstream.
        address: The upstream.
        settings: The proxy's settings, with this upstream alone and only the keys that are meant for it.
        is_login: Whether the agent calls the upstream with a subscription's token.
    """

    name: str
    address: Address
    settings: Settings
    is_login: bool


def current_launch_env(arguments: Sequence[str]) -> LaunchEnv:
    """Return what an agent would start with if it were run here and now with these arguments."""
    return LaunchEnv(arguments, dict(os.environ), Path.home(), Path.cwd())


def plan_relays(
    launcher: Launcher,
    env: LaunchEnv,
    settings: Settings,
    flag_url: str | None = None,
    resolve: Callable[[AgentUpstream], AgentUpstream] = lambda upstream: upstream,
) -> list[Relay]:
    """Return a relay for each upstream that the agent could call. Raises SettingError.

    Only `flag_url`, from the command line, replaces the agent's own upstream. An upstream in Onward's settings file or
    variables may be meant for another agent. `resolve` finds the provider behind an upstream that is itself Onward.
    """
    upstreams = {name: resolve(upstream) for name, upstream in launcher.find_upstreams(env).items()}
    if not upstreams:
        raise SettingError(f"Cannot tell which provider {launcher.command} would call. {launcher.advice}")
    if flag_url and len(upstreams) > 1:
        raise SettingError(
            f"{launcher.command} has {len(upstreams)} upstreams, so one flag cannot replace them. Remove the flag."
        )
    for upstream in upstreams.values():
        if upstream.unknown_reason and not flag_url:
            raise SettingError(
                f"{upstream.unknown_reason}, so Onward cannot tell where to send the calls. "
                "Pass the provider's base URL with --upstream."
            )
    relays = []
    for name, upstream in upstreams.items():
        try:
            address = Address.parse(str(flag_url or upstream.url))
        except ValueError as error:
            raise SettingError(f"A base URL in the settings of {launcher.command} {error}.") from None
        relay_settings = _settings_for(upstream, address, settings, is_only_upstream=len(upstreams) == 1)
        relays.append(Relay(name, address, relay_settings, upstream.is_login))
    return relays


def _settings_for(upstream: AgentUpstream, address: Address, settings: Settings, *, is_only_upstream: bool) -> Settings:
    """Narrow Onward's settings to one of the agent's upstreams, dropping any key that may be another provider's."""
    configured_address = settings.upstream or settings.anthropic_upstream
    is_configured = address == configured_address
    owns_summary_key = is_configured or (configured_address is None and is_only_upstream)
    summary_upstream = settings.summary_upstream
    summary_api_key = settings.summary_api_key if owns_summary_key or summary_upstream else None
    if summary_api_key and upstream.api_key_upstream and not summary_upstream:
        summary_upstream = Address.parse(upstream.api_key_upstream)
    # A subscription's token is meant for the vendor's own client, so Onward makes no calls of its own with it.
    can_summarise = bool(summary_api_key or summary_upstream or not upstream.is_login)
    return replace(
        settings,
        upstream=address,
        anthropic_upstream=None,
        single_user=True,  # Every call comes from the agent that the user started.
        api_key=settings.api_key if is_configured else None,
        aws_sign=upstream.is_aws_signed,
        context_window=settings.context_window or upstream.window,
        summary=settings.summary and can_summarise,
        summary_api_key=summary_api_key,
        summary_upstream=summary_upstream,
    )
