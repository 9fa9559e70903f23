"""Works out which proxies `onward run` needs, and how to point the command at them.

No call may pass through Onward twice. A base URL that `onward setup --write` gave out is replaced by the provider's
own, so the run works even while the service is down. Any other running Onward is used as it is, because that proxy may
hold the API key.
"""

from __future__ import annotations

import argparse
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from onward.cli.output import warn
from onward.cli.providers import (
    ANTHROPIC,
    BEDROCK_URL_VARIABLE,
    OLLAMA_HOST_VARIABLE,
    OPENAI,
    find_routes,
    is_ollama_host,
    serves_aws_sdks,
)
from onward.cli.service_defaults import overrides_service_settings
from onward.cli.wording import SUBSCRIPTION_GAINS, SUMMARIES_OFF
from onward.engine.routes import ROUTE_PATH_START
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import LaunchEnv, Launcher, LaunchPlan
from onward.launchers.relays import current_launch_env, plan_relays
from onward.server.admin_token import TOKEN_BYTES, load_admin_token
from onward.server.auth import holds_upstream_key
from onward.server.path_token import token_path_prefix
from onward.service.agents import find_route_behind, go_around_onward
from onward.service.paths import service_settings_path
from onward.service.probe import is_onward
from onward.service.settings_file import Service
from onward.settings import Settings, load_settings, store_warning
from onward.store.models import IN_MEMORY
from onward.upstream.address import Address

NO_UPSTREAM_MESSAGE = """No upstream is set, and Onward never guesses where to send an API key. Name your provider:
  onward run --upstream openai -- COMMAND               (or another short name, or a base URL)
  onward run --anthropic-upstream anthropic -- COMMAND
or set OPENAI_BASE_URL or ANTHROPIC_BASE_URL."""
NO_SUMMARIES_MESSAGE = (
    f"Onward makes no summary calls with a subscription's log-in token. {SUMMARIES_OFF} "
    "Set ONWARD_SUMMARY_API_KEY to write summaries with a separate API key."
)


class ProxySpec(NamedTuple):
    """One proxy to start, and the path that follows its origin in the command's base URL."""

    settings: Settings
    base_path: str


@dataclass(frozen=True, slots=True)
class RunPlan:
    """How to put one command behind its proxies.

    Attributes:
        settings: The settings that all the run's proxies share.
        agent: The command's key in `LAUNCHERS`, or None if it is not run as a known agent.
        proxies: For each upstream, the proxy to start, or the address of an Onward that is already running.
        plan_launch: A function from the proxies' base URLs, and a folder for files, to the way to start the command.
        no_calls_hint: Advice for when no model call comes through.
        variables: The environment as the command will see it, with the variables from its own settings files.
        uses_subscription: Whether the agent calls an upstream with a subscription's log-in token.
    """

    program: str
    settings: Settings
    agent: str | None
    proxies: Sequence[ProxySpec | Address]
    plan_launch: Callable[[list[str], Path], LaunchPlan]
    no_calls_hint: str
    variables: Mapping[str, str]
    uses_subscription: bool = False

    @property
    def own_proxies(self) -> list[ProxySpec]:
        """The proxies that the run starts itself."""
        return [proxy for proxy in self.proxies if isinstance(proxy, ProxySpec)]

    def list_base_urls(self, origins: Iterable[str]) -> list[str]:
        """Return the command's base URL for each upstream, given the origins of the run's own proxies."""
        remaining = iter(origins)
        return [
            next(remaining) + proxy.base_path if isinstance(proxy, ProxySpec) else proxy.url_with_query
            for proxy in self.proxies
        ]


def _load_run_settings(flags: Mapping[str, object]) -> Settings:
    # The scope is shared because a log-in's token rotates, and the proxy serves only one user.
    settings = replace(load_settings(flags, os.environ), host="127.0.0.1", port=0, scope="shared", routes=None)
    if warning := store_warning(settings):
        warn(warning)
    if settings.store == IN_MEMORY:
        # Both processes need the admin token, and there is no file beside the store to share it through.
        return replace(settings, admin_token=load_admin_token(settings))
    return settings


def _load_agent_settings(options: argparse.Namespace, launcher: Launcher, launch_env: LaunchEnv) -> Settings:
    """Return the settings for an agent. If it is set up for the service, the service's settings are the defaults."""
    flags = vars(options)
    may_use_service = service_settings_path().exists() and not overrides_service_settings(options)
    urls = [str(upstream.url) for upstream in launcher.find_upstreams(launch_env).values()] if may_use_service else []
    service = Service.load() if any(ROUTE_PATH_START in url for url in urls) else None
    name = service.find_route_name(urls[0]) if service and len(urls) == 1 else None
    if not (service and name):
        return _load_run_settings(flags)
    route = service.routes[name]
    settings = _load_run_settings(flags | {"config": service.settings.file})
    summary_api_key = os.environ.get("ONWARD_SUMMARY_API_KEY") or route.summary_api_key
    if route.summary_api_key and summary_api_key == route.summary_api_key:
        settings = replace(settings, summary_upstream=None)
    if summary_api_key or not settings.summary_upstream:  # A key in the file may be for the service's main upstream.
        settings = replace(settings, summary_api_key=summary_api_key)
    if route.policy and not (options.policy or os.environ.get("ONWARD_POLICY")):
        settings = replace(settings, policy=route.policy)
    return replace(settings, upstream=None, anthropic_upstream=None, api_key=None, access_token=None, environment={})


def plan_agent_run(command: list[str], options: argparse.Namespace) -> RunPlan:
    """Plan the run of a known agent, whose launcher finds its upstreams and points it at the proxies."""
    agent, *arguments = command
    launcher = LAUNCHERS[agent]
    launch_env = current_launch_env(arguments)
    settings = _load_agent_settings(options, launcher, launch_env)
    upstream_flag = options.anthropic_upstream or options.upstream
    relays = plan_relays(launcher, launch_env, settings, upstream_flag, go_around_onward)
    uses_subscription = any(relay.is_login for relay in relays)
    if uses_subscription and not settings.shadow:
        warn(SUBSCRIPTION_GAINS[settings.policy])
    if settings.summary and not all(relay.settings.summary for relay in relays):
        warn(NO_SUMMARIES_MESSAGE)

    def plan_launch(base_urls: list[str], folder: Path) -> LaunchPlan:
        urls_by_name = {relay.name: url for relay, url in zip(relays, base_urls, strict=True)}
        return launcher.plan_launch(launch_env, urls_by_name, folder)

    addresses = ", ".join(str(relay.address) for relay in relays)
    return RunPlan(
        program=agent,
        settings=settings,
        agent=agent,
        proxies=[_specify_proxy(relay.settings, relay.address.base_url_suffix, is_private=True) for relay in relays],
        plan_launch=plan_launch,
        no_calls_hint=f"Onward was waiting for calls to {addresses}.",
        variables=launcher.read_variables(launch_env),
        uses_subscription=uses_subscription,
    )


def plan_command_run(command: list[str], options: argparse.Namespace) -> RunPlan:
    """Plan the run of any other command, which gets only the base URL variables of the providers' SDKs."""
    program, *arguments = command
    settings = _load_run_settings(vars(options))
    routes = find_routes(settings, _read_direct_environment())
    if not routes:
        raise SettingError(NO_UPSTREAM_MESSAGE)

    def plan_launch(base_urls: list[str], folder: Path) -> LaunchPlan:
        variables = {}
        for route, url in zip(routes, base_urls, strict=True):
            variables.update(dict.fromkeys(route.provider.url_variables, url))
            if is_ollama_host(route.address, os.environ):
                variables[OLLAMA_HOST_VARIABLE] = url.removesuffix(route.base_url_suffix)
            if serves_aws_sdks(route, os.environ):
                variables[BEDROCK_URL_VARIABLE] = url.removesuffix(route.base_url_suffix)
        return LaunchPlan(arguments, variables)

    variable_names = [name for route in routes for name in route.provider.url_variables]
    return RunPlan(
        program=program,
        settings=settings,
        agent=None,
        proxies=[_specify_proxy(route.settings, route.base_url_suffix) for route in routes],
        plan_launch=plan_launch,
        no_calls_hint=f"Check that {program} reads its base URL from {' or '.join(variable_names)}.",
        variables=os.environ,
    )


def _read_direct_environment() -> dict[str, str]:
    """Return the environment with the provider's URL for any that an agent which uses the service has passed down."""
    environment = dict(os.environ)
    for name in (*OPENAI.url_variables, *ANTHROPIC.url_variables):
        if name in environment and (route := find_route_behind(environment[name])):
            environment[name] = route.upstream.url_with_query
    return environment


def _specify_proxy(settings: Settings, base_url_suffix: str, *, is_private: bool = False) -> ProxySpec | Address:
    """Describe one proxy, with an access token that only the command's base URL carries if it needs one.

    It does if it holds an API key, or is private. An agent's proxy is private because all its sessions share a scope,
    and another user of the machine can read a session's name in the list of processes.
    """
    if settings.upstream and is_onward(settings.upstream):
        return settings.upstream
    if settings.access_token or not (is_private or holds_upstream_key(settings)):
        return ProxySpec(settings, base_url_suffix)
    token = secrets.token_hex(TOKEN_BYTES)
    return ProxySpec(replace(settings, access_token=token), token_path_prefix(token) + base_url_suffix)
