"""The proxies that an agent needs: one for each upstream, so that no key can reach another's."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onward.errors import SettingError
from onward.launchers.base import AgentUpstream, LaunchEnv, Launcher
from onward.settings import Settings
from onward.upstream.address import Address


@dataclass(frozen=True, slots=True)
class Relay:
    name: str  # the launcher's
    address: Address
    settings: Settings  # with this upstream alone, and only the keys that are meant for it
    is_login: bool


def current_launch_env(arguments: Sequence[str]) -> LaunchEnv:
    return LaunchEnv(arguments, dict(os.environ), Path.home(), Path.cwd())


def plan_relays(launcher: Launcher, around: LaunchEnv, settings: Settings, flagged: str | None = None) -> list[Relay]:
    """Only a flag, `flagged`, replaces the agent's upstream: a configured one may be meant for another agent."""
    found = launcher.find_upstreams(around)
    if not found:
        raise SettingError(f"Found no upstream that {launcher.command} would use. {launcher.advice}")
    if flagged and len(found) > 1:
        raise SettingError(f"{launcher.command} has {len(found)} upstreams, so a flag cannot stand for them. Drop it.")
    if doubt := next((each.doubt for each in found.values() if each.doubt and not flagged), ""):
        raise SettingError(f"{doubt}, so Onward cannot tell where its calls should go. Name that with --upstream URL.")
    chosen = {name: replace(each, url=flagged or each.url) for name, each in found.items()}
    return [_relay(launcher, name, each, settings, len(found) == 1) for name, each in chosen.items()]


def _relay(launcher: Launcher, name: str, upstream: AgentUpstream, settings: Settings, is_alone: bool) -> Relay:
    try:
        address = Address.parse(str(upstream.url))
    except ValueError as error:
        raise SettingError(f"A base URL in the settings of {launcher.command} {error}.") from None
    main = settings.upstream or settings.anthropic_upstream
    keys_are_its_own = address == main or (main is None and is_alone)
    summary_key = settings.summary_api_key if keys_are_its_own or settings.summary_upstream else None
    summary_upstream = settings.summary_upstream
    if summary_key and upstream.for_keys:
        summary_upstream = summary_upstream or Address.parse(upstream.for_keys)
    own = replace(
        settings,
        upstream=address,
        anthropic_upstream=None,
        single_user=True,  # every call comes from the agent that the user started
        api_key=settings.api_key if address == main else None,
        aws_sign=upstream.is_signed,
        context_window=settings.context_window or upstream.window,
        # A subscription's token is meant for the vendor's own client, and Onward's calls are not that.
        summary=settings.summary and bool(summary_key or summary_upstream or not upstream.is_login),
        summary_api_key=summary_key,
        summary_upstream=summary_upstream,
    )
    return Relay(name, address, own, upstream.is_login)
