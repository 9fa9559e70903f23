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
from onward.service.probe import PortState, is_onward, parse_local_url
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
    if not parse_local_url(url):
        return None
    service = Service.load() if ROUTE_PATH_START in url else None
    if service and (name := service.find_route_name(url)):
        return service.routes[name]
    for change in load_changes():
        if change.edit.value == url:  # The service's port or token may have been edited since.
            routes = service.routes if service else {}
            return routes.get(change.route or "", change.destination)
    return None


def is_dead_end(url: str) -> bool:
    """Return whether a base URL is meant for Onward, but would get no call through even with the service running."""
    address = parse_local_url(url)
    if address is None:
        return False
    service = load_service_if_valid()
    if not (service and service.has_port_of(address)):
        return _is_route_url(url) and not is_onward(address, address.path.partition(ROUTE_PATH_START)[0])
    if ROUTE_PATH_START in address.path:
        return service.find_route_name(url) is None
    has_token = (service.address.origin + address.path).startswith(service.base_url)
    if has_token and (service.settings.upstream or service.settings.anthropic_upstream):
        return False
    return service.probe() is not PortState.OTHER_PROXY


def load_service_if_valid() -> Service | None:
    """Return the service, for a command that must work even if the service's settings are damaged."""
    try:
        return Service.load()
    except SettingError:
        return None


def _is_route_url(url: str) -> bool:
    return bool(parse_local_url(url)) and TOKEN_PATH_START in url and ROUTE_PATH_START in url


def go_around_onward(upstream: AgentUpstream) -> AgentUpstream:
    """Return the upstream that an agent used before its settings were pointed at Onward."""
    route = find_route_behind(str(upstream.url))
    if route is None:
        if is_dead_end(str(upstream.url)):
            return replace(upstream, unknown_reason="The agent's base URL is Onward's own, and leads to no provider")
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
    env = user_launch_env(launcher)
    # Inside an agent's session, the base URL that it started with is inherited, whatever its settings now say.
    env = replace(env, environment={name: value for name, value in env.environment.items() if not _is_route_url(value)})
    try:
        url = next((str(upstream.url) for upstream in launcher.find_upstreams(env).values()), "")
        address = Address.parse(url) if url else None
        route = find_route_behind(url)
    except (SettingError, ValueError) as error:
        return AgentState(agent, Connection.UNKNOWN, f"has settings that Onward cannot use: {error}")
    set_up = f"onward setup {agent} --write"
    advice = f"To change that, run: {set_up}"
    if address is None:
        return AgentState(agent, Connection.DIRECT, f"does not use Onward. {advice}")
    if service and route and service.find_route_name(url):
        policy = route.policy or service.settings.policy
        destination = " or ".join(map(str, route.addresses))
        return AgentState(agent, Connection.SERVICE, f"uses the service, with the policy {policy}, for {destination}")
    if not is_dead_end(url):
        if is_onward(address):
            return AgentState(agent, Connection.OTHER_PROXY, f"uses the Onward that runs at {address.origin}")
        if route is None:
            return AgentState(agent, Connection.DIRECT, f"calls {address} without Onward. {advice}")
    if route:
        remedy = f"Run `{set_up}`, or `onward setup {agent} --undo` to go direct."
    else:
        remedy = f"Run `{set_up} --upstream URL` with your provider's URL, or remove the base URL from its settings."
    return AgentState(agent, Connection.DEAD_PROXY, f"points at {address.origin}, where its calls fail. {remedy}")
