"""Finds out where an agent's calls go when its settings may already point at Onward."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from onward.engine.routes import ROUTE_PATH_START
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import AgentUpstream, LaunchEnv, Launcher
from onward.launchers.relays import current_launch_env
from onward.server.path_token import TOKEN_PATH_START
from onward.service.changes import load_changes
from onward.service.probe import is_onward
from onward.service.settings_file import Service
from onward.settings import Route
from onward.upstream.address import Address

# These are the agents whose settings `onward setup --write` can change.
WRITABLE_AGENTS = tuple(name for name, launcher in LAUNCHERS.items() if launcher.can_write_settings)


def user_launch_env(launcher: Launcher) -> LaunchEnv:
    """Return what an agent starts with outside any project, whose settings must not decide where all calls go."""
    return replace(current_launch_env(launcher.user_settings_arguments), cwd=Path.home())


def find_route_behind(url: str) -> Route | None:
    """Return where a base URL leads if `onward setup --write` gave it out, whether or not the proxy is running."""
    service = Service.load()
    if service and (name := service.find_route_name(url)):
        return service.routes[name]
    for change in load_changes():
        if change.edit.value == url:
            return Route(Address.parse(change.upstream))
    return None


def go_around_onward(upstream: AgentUpstream) -> AgentUpstream:
    """Return the upstream that an agent used before its settings were pointed at Onward."""
    route = find_route_behind(str(upstream.url))
    if route is None:
        return upstream
    if upstream.is_login and route.login_upstream:
        api_url = route.upstream.url_with_query
        return replace(upstream, url=route.login_upstream.url_with_query, api_key_upstream=api_url)
    return replace(upstream, url=route.upstream.url_with_query)


def describe_unknown_provider(agent: str, address: Address) -> str:
    """Return the error for an agent whose base URL is Onward's, with no record of the provider behind it."""
    return (
        f"The base URL for {agent} is {address.origin}, which is Onward's own address and not a provider's. "
        "Name the provider with --upstream URL."
    )


class Connection(StrEnum):
    """How an agent that is started with no wrapper reaches its provider."""

    SERVICE = "service"  # It goes through the installed service.
    OTHER_PROXY = "other-proxy"  # It goes through an Onward that was started by hand.
    DEAD_PROXY = "dead-proxy"  # It points at an Onward that is not there, so its calls fail.
    DIRECT = "direct"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class AgentState:
    """Where one agent's calls go, as a value and as a sentence for the user."""

    agent: str
    connection: Connection
    detail: str


def inspect_agent(agent: str, service: Service | None) -> AgentState:
    """Return where an agent's user settings send its calls."""
    launcher = LAUNCHERS[agent]
    advice = f"To change that, run: onward setup {agent} --write"
    try:
        upstreams = launcher.find_upstreams(user_launch_env(launcher))
        url = next((str(upstream.url) for upstream in upstreams.values()), "")
        route = find_route_behind(url)
        address = Address.parse(url) if url else None
    except (SettingError, ValueError) as error:
        return AgentState(agent, Connection.UNKNOWN, f"Onward cannot tell where its calls go: {error}")
    if service and route and service.find_route_name(url):
        policy = route.policy or service.settings.policy
        destination = " or ".join(map(str, route.addresses))
        return AgentState(agent, Connection.SERVICE, f"uses the service, with the policy {policy}, for {destination}")
    if address is None:
        return AgentState(agent, Connection.DIRECT, f"does not use Onward. {advice}")
    is_stale_route = TOKEN_PATH_START in address.path and ROUTE_PATH_START in address.path
    if not is_stale_route and is_onward(address):
        return AgentState(agent, Connection.OTHER_PROXY, f"uses the Onward that runs at {address.origin}")
    if route or is_stale_route:
        detail = (
            f"points at {address.origin}, where Onward does not serve it. To go direct: onward setup {agent} --undo"
        )
        return AgentState(agent, Connection.DEAD_PROXY, detail)
    return AgentState(agent, Connection.DIRECT, f"calls {address} without Onward. {advice}")
