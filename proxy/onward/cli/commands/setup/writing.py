"""`onward setup AGENT --write` and `--undo`: change the base URL in an agent's user settings, and change it back."""

from __future__ import annotations

import argparse
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onward.cli.output import CommandError, ExitCode, echo, echo_json, warn
from onward.cli.wording import SUBSCRIPTION_GAINS, SUMMARIES_OFF
from onward.engine.routes import check_not_own_upstream
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import AgentUpstream, BaseUrlSetting, LaunchEnv, Launcher
from onward.server.path_token import redact_path_token
from onward.service.agents import (
    Connection,
    describe_unknown_provider,
    find_route_behind,
    inspect_agent,
    is_dead_end,
    load_service_if_valid,
    user_launch_env,
)
from onward.service.changes import Change, UndoOutcome, exclusive_access, load_changes, point_at, read_base_url, undo
from onward.service.paths import service_settings_path
from onward.service.probe import PortState, fetch_upstreams, is_onward, local_address
from onward.service.settings_file import Service, save_route
from onward.settings import Route, Settings, load_settings
from onward.upstream.address import Address
from onward.upstream.network import is_sent_through_proxy


@dataclass(frozen=True, slots=True)
class _Agent:
    """An agent as its user settings now have it.

    Attributes:
        upstream: Where it sends its calls, which may already be Onward.
        setting: The place of its base URL.
        variables: The environment as it sees it.
    """

    launcher: Launcher
    env: LaunchEnv
    upstream: AgentUpstream
    setting: BaseUrlSetting
    variables: Mapping[str, str]

    @property
    def name(self) -> str:
        """The agent's command."""
        return self.launcher.command


@dataclass(frozen=True, slots=True)
class _Destination:
    """The base URL to give an agent, with where it leads and the name of the service's route, if it is one."""

    url: str
    route: Route
    route_name: str | None = None


def write_setup(options: argparse.Namespace) -> int:
    """Point an agent's settings at the running proxy, and print the change."""
    settings = load_settings(vars(options), os.environ)
    with exclusive_access():
        agent = _read_agent(LAUNCHERS[options.agent])
        service = Service.load()
        if service and not (options.port or options.config or os.environ.get("ONWARD_PORT")):
            settings = replace(settings, port=service.settings.port)
        if not is_onward(local_address(settings.port)):
            raise CommandError(
                f"Onward does not answer on port {settings.port}, so nothing was changed. "
                "Start it with `onward service install`, or give its --port."
            )
        if service and service.settings.port == settings.port:
            destination = _add_route(agent, service, _plan_route(agent, settings, options))
            settings = service.settings
        else:
            destination = _use_plain_proxy(agent, settings, options)
        before = read_base_url(agent.setting)
        change = point_at(agent.name, agent.setting, destination.url, destination.route, destination.route_name)
        _check_took_effect(agent, change)

    if options.json:
        echo_json({"changes": [_to_json(change, before, destination.url)] if before != destination.url else []})
        return ExitCode.OK
    if before == destination.url:
        echo(f"{change.setting} in {change.file} already points at Onward.")
    else:
        _echo_change(change, before, destination.url)
    _echo_consequences(agent, destination, settings)
    return ExitCode.OK


def undo_setup(options: argparse.Namespace) -> int:
    """Restore an agent's base URL, and print the change."""
    with exclusive_access():
        changes = [change for change in load_changes() if change.agent == options.agent]
        if not changes and not options.json:
            echo(f"Onward has not changed the settings of {options.agent}, so there is nothing to undo.")
        undo_changes(changes, as_json=options.json)
        warn_if_not_direct(options.agent)
    return ExitCode.OK


def warn_if_not_direct(agent: str) -> None:
    """Warn if an agent still points at Onward after an undo, as it does if its base URL was set by hand."""
    if inspect_agent(agent, load_service_if_valid()).connection in (Connection.SERVICE, Connection.DEAD_PROXY):
        warn(f"{agent} still has a base URL that points at Onward. To go direct, remove it from the settings or shell.")


def undo_changes(changes: Sequence[Change], *, as_json: bool = False) -> None:
    """Undo and print each change. One that fails does not stop the others, and is raised as CommandError at the end."""
    restored = []
    has_failed = False
    for change in changes:
        try:
            outcome = undo(change)
        except SettingError as error:
            warn(str(error))
            has_failed = True
            continue
        if outcome is UndoOutcome.LEFT_ALONE:
            warn(f"{change.setting} in {change.file} has been changed since the set-up, and was left as it is.")
            continue
        restored.append(_to_json(change, change.edit.value, change.edit.previous))
        if not as_json:
            _echo_change(change, change.edit.value, change.edit.previous)
            echo(f"Restart {change.agent} to apply this. A resumed session will send its full history.")
    if as_json:
        echo_json({"changes": restored})
    if has_failed:
        raise CommandError("Not every agent's settings could be restored. Fix the file, and run this command again.")


def _read_agent(launcher: Launcher) -> _Agent:
    """Read an agent's user settings. Raises SettingError if a base URL alone cannot put the agent behind Onward."""
    agent = launcher.command
    env = user_launch_env(launcher)
    upstreams = launcher.find_upstreams(env)
    if not upstreams:
        raise SettingError(f"Found no upstream that {agent} would use. {launcher.advice}")
    if len(upstreams) > 1 or any(upstream.is_aws_signed for upstream in upstreams.values()):
        raise SettingError(
            f"{agent} calls several providers, or signs its calls for AWS, so a base URL is not all that must change. "
            f"Use `onward run {agent}`."
        )
    [(name, upstream)] = upstreams.items()
    variables = launcher.read_variables(env)
    if is_sent_through_proxy("127.0.0.1", variables):
        raise SettingError(
            f"{agent} would send its calls for Onward to your HTTP proxy. "
            "Add 127.0.0.1 to NO_PROXY where you set that proxy, and run this command again."
        )
    return _Agent(launcher, env, upstream, launcher.locate_base_url(env, name), variables)


def _plan_route(agent: _Agent, settings: Settings, options: argparse.Namespace) -> Route:
    """Return where the agent's calls should go: where the flag says, or else where they have gone until now."""
    upstream = agent.upstream
    route = find_route_behind(str(upstream.url))
    if options.upstream and settings.upstream:
        if route is None or route.upstream != settings.upstream:  # A key for the former upstream must not move along.
            route = Route(settings.upstream, policy=route.policy if route else None)
    elif route is None:
        route = _route_for(upstream, agent.name)
        if is_onward(route.upstream) or is_dead_end(str(route.upstream)):
            raise SettingError(describe_unknown_provider(agent.name, route.upstream))
    if options.policy:
        route = replace(route, policy=settings.policy)
    check_not_own_upstream(Settings(port=settings.port, routes={agent.name: route}))
    return route


def _route_for(upstream: AgentUpstream, agent: str) -> Route:
    """Return the route that leads to an agent's own upstream, for each kind of credential that it may use later."""
    try:
        if upstream.login_upstream:
            api_url = upstream.api_key_upstream or upstream.url
            return Route(Address.parse(api_url), Address.parse(upstream.login_upstream))
        if not upstream.unknown_reason:
            return Route(Address.parse(str(upstream.url)))
    except ValueError as error:
        raise SettingError(f"A base URL in the settings of {agent} {error}.") from None
    raise SettingError(f"{upstream.unknown_reason}. Name the provider with --upstream URL.")


def _add_route(agent: _Agent, service: Service, route: Route) -> _Destination:
    if service.probe() is not PortState.SERVICE or not service.settings.access_token or service.settings.routes is None:
        raise CommandError(
            f"The Onward on port {service.settings.port} was not started with the service's settings, so nothing was "
            "changed. Stop it if you started it yourself, and run `onward service install` again."
        )
    name = _choose_route_name(agent, service, route)
    if former := service.routes.get(name):
        route = replace(route, summary_api_key=former.summary_api_key)
    service = save_route(name, route, agent.variables)
    return _Destination(service.route_url(name), route, name)


def _choose_route_name(agent: _Agent, service: Service, route: Route) -> str:
    """Return a name that no other setting uses, and that is new or already leads to the same provider.

    A route is never turned to another provider, because the agent's open sessions still send their key to it.
    """
    changes = load_changes()
    own_names = [change.route for change in changes if change.setting == agent.setting and change.route]
    taken = {change.route for change in changes if change.setting != agent.setting}
    numbered = (f"{agent.name}-{number}" for number in itertools.count(2))
    return next(
        name
        for name in itertools.chain(own_names, [agent.name], numbered)
        if name not in taken and service.routes.get(name, route).addresses == route.addresses
    )


def _use_plain_proxy(agent: _Agent, settings: Settings, options: argparse.Namespace) -> _Destination:
    """Return the base URL of a proxy that was started by hand, provided that it leads to the agent's own provider."""
    proxy = local_address(settings.port)
    route = _plan_route(agent, settings, options)
    if agent.upstream.is_login and route.login_upstream:
        route = replace(route, upstream=route.login_upstream)
    served = fetch_upstreams(proxy, settings.admin_token)
    served_url = served.get(agent.launcher.upstream_setting) or served.get("upstream")
    if served_url != str(route.upstream) or route.policy not in (None, served["policy"]):
        needed = f"--upstream {route.upstream}" + (f" --policy {route.policy}" if route.policy else "")
        raise CommandError(
            f"The Onward on port {settings.port} is not the service, and does not say that it was started with "
            f"{needed}, so nothing was changed. Restart it with those flags, or use `onward service install`."
        )
    route = Route(route.upstream, policy=served["policy"])
    return _Destination(proxy.origin + route.upstream.base_url_suffix, route)


def _check_took_effect(agent: _Agent, change: Change) -> None:
    """Undo the change if another of the agent's settings, such as a profile, overrides it."""
    urls = [upstream.url for upstream in agent.launcher.find_upstreams(agent.env).values()]
    if urls != [change.edit.value]:
        undo(change)
        raise CommandError(
            f"Another setting of {agent.name}, such as a profile, overrides {change.setting} in {change.file}, so "
            f"nothing was changed. Move the base URL to that key, or use `onward run {agent.name}`."
        )


def _to_json(change: Change, before: str | None, after: str | None) -> dict[str, str | None]:
    return {"agent": change.agent, "file": change.file, "key": str(change.setting), "before": before, "after": after}


def _echo_change(change: Change, before: str | None, after: str | None) -> None:
    echo(f"Changed {change.setting} in {change.file}")
    echo(f"  before: {_show_url(before)}")
    echo(f"  after:  {_show_url(after)}")


def _show_url(url: str | None) -> str:
    """Return a URL without the access token or the query, which are secret."""
    if url is None:
        return "(not set)"
    return redact_path_token(url.partition("?")[0])


def _echo_consequences(agent: _Agent, destination: _Destination, settings: Settings) -> None:
    route = destination.route
    policy = route.policy or settings.policy
    echo()
    echo(f"From its next start, {agent.name} calls {route.upstream} through Onward, with the policy {policy}.")
    if route.login_upstream:
        echo(f"With a subscription, its calls go to {route.login_upstream}.")
    echo(f"While Onward is stopped, those calls fail. To go direct again: onward setup {agent.name} --undo")
    notes = list(agent.launcher.limitations + agent.launcher.settings_limitations)
    if agent.upstream.is_login:
        notes.append(SUBSCRIPTION_GAINS[policy])
        if not (route.summary_api_key or settings.summary_upstream):
            notes.append(f"Onward makes no summary calls with a log-in token. {SUMMARIES_OFF}")
    if destination.route_name is None:
        notes.append("This proxy was started by hand. `onward service install` starts one at each log-in.")
    elif agent.upstream.is_login and not route.summary_api_key:
        notes.append(
            f"For summaries, add summary_api_key under [routes.{destination.route_name}] in {service_settings_path()}."
        )
    echo()
    for note in notes:
        echo(f"- {note}")
