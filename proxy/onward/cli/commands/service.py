"""`onward service install`, `status` and `uninstall`."""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
import time
import tomllib
from dataclasses import asdict
from urllib.parse import quote

from onward.cli.commands.setup.writing import undo_changes, warn_if_not_direct
from onward.cli.output import CommandError, ExitCode, echo, echo_json, warn
from onward.engine.routes import check_not_own_upstream
from onward.errors import SettingError
from onward.server.admin_token import load_admin_token
from onward.server.runner import bind_listener
from onward.service.agents import WRITABLE_AGENTS, Connection, inspect_agent, load_service_if_valid
from onward.service.changes import exclusive_access, load_changes, point_at, read_base_url
from onward.service.managers import ManagerError, ServiceManager, find_manager, service_command
from onward.service.paths import service_settings_path
from onward.service.probe import PortState, is_onward, probe_service
from onward.service.settings_file import Service, draft_settings, remove_settings, save_settings
from onward.settings import SETTING_NAMES, Settings, load_settings, parse_settings, read_document
from onward.store.backends.factory import create_database
from onward.store.models import IN_MEMORY

START_TIMEOUT_SECONDS = 10  # The proxy starts in about a second, or longer if its store has to be migrated.
POLL_SECONDS = 0.1
NOT_INSTALLED_MESSAGE = "The Onward service is not installed. To install it, run: onward service install"
PORT_TAKEN_MESSAGE = (
    f"The service is {PortState.OTHER_PROXY.value}. Stop that proxy if you started it, and run: onward service install"
)


def install(options: argparse.Namespace) -> int:
    """Write the service's settings and its unit, and start or restart the service."""
    with exclusive_access():
        service = _write_settings(options)
        echo(f"Settings: {service_settings_path()}")
        if service.settings.environment:
            echo(f"          Its [environment] sets {', '.join(service.settings.environment)} for the service.")
        _warn_of_unseen_variables()
        _follow_new_address(service)  # This is right even if the start fails, and the user runs the command instead.
        manager = find_manager()
        if manager is None:
            echo("Onward installs itself only with systemd or launchd. Have your system run this command at log-in:")
            echo(f"  {_format_command()}")
        else:
            manager.write_unit()
            echo(f"Unit:     {manager.unit_path}")
            echo(f"Log:      {manager.log_hint}")
            _start(manager, service)
    for agent in WRITABLE_AGENTS:
        if (state := inspect_agent(agent, service)).connection is Connection.DEAD_PROXY:
            warn(f"{agent} {state.detail}")
    if service.settings.upstream or service.settings.anthropic_upstream:
        echo(f"The base URL for your other programs is {service.base_url}/v1, without /v1 for an Anthropic client.")
    if not load_changes():
        echo(f"Next, point an agent at it: onward setup {'|'.join(WRITABLE_AGENTS)} --write")
    return ExitCode.OK


def print_status(options: argparse.Namespace) -> int:
    """Say whether the service is running, and which agents use it. The exit code is 0 only if it is running."""
    service = Service.load()
    port_state = service.probe() if service else PortState.NOTHING
    is_running = port_state is PortState.SERVICE
    agents = [inspect_agent(agent, service) for agent in WRITABLE_AGENTS]
    manager = find_manager()
    if options.json:
        echo_json(
            {
                "installed": service is not None,
                "running": is_running,
                "url": service.address.origin if service else None,
                "settings": str(service_settings_path()) if service else None,
                "unit": str(manager.unit_path) if service and manager else None,
                "agents": [asdict(state) for state in agents],
            }
        )
    else:
        _echo_service(service, manager, port_state)
        for state in agents:
            echo(f"{state.agent} {state.detail}")
    return ExitCode.OK if is_running else ExitCode.FAILURE


def uninstall(options: argparse.Namespace) -> int:
    """Restore the agents' settings, and only then stop the service and remove its files. The store is kept."""
    with exclusive_access():
        undo_changes(load_changes())
        for agent in WRITABLE_AGENTS:
            warn_if_not_direct(agent)
        manager = find_manager()
        has_unit = manager is not None and manager.unit_path.exists()
        if not (has_unit or service_settings_path().exists()):
            echo("The Onward service is not installed.")
            return ExitCode.OK
        if manager and has_unit:
            try:
                manager.stop()
            except ManagerError as error:
                warn(f"The service manager did not stop the service: {error}")
            manager.remove_unit()
            echo(f"Removed {manager.unit_path}")
        if service_settings_path().exists():
            _remove_settings(frozenset(options.flag_names))
    return ExitCode.OK


def _write_settings(options: argparse.Namespace) -> Service:
    """Apply the flags to the service's settings. Nothing is written unless a proxy could start with the result."""
    flags = {name: value for name, value in vars(options).items() if name in SETTING_NAMES and value is not None}
    document = draft_settings(flags, load_settings(flags, {}))
    settings = parse_settings(read_document(service_settings_path(), tomllib.loads(document.as_string())))
    if not settings.port:
        raise SettingError("The service needs a fixed --port, since agents' settings will name it.")
    check_not_own_upstream(settings)
    try:
        bind_listener(settings).close()
    except SettingError:
        if not _may_hold_port(settings):
            raise
    return save_settings(document)


def _may_hold_port(settings: Settings) -> bool:
    """Return whether the Onward on the port may be the service. If the token was edited, only a restart will tell."""
    state = probe_service(settings)
    if state is PortState.OTHER_PROXY:
        installed = load_service_if_valid()
        return installed is not None and installed.settings.port == settings.port
    return state is PortState.SERVICE


def _warn_of_unseen_variables() -> None:
    names = sorted(name for name, value in os.environ.items() if name.startswith("ONWARD_") and value)
    if names:
        warn(f"The service does not get your shell's {', '.join(names)}. Put such settings into its file.")


def _start(manager: ServiceManager, service: Service) -> None:
    try:
        manager.start()
    except ManagerError as error:
        raise CommandError(
            f"The service was not started, because {error}\nTo start it yourself, run: {_format_command()}"
        ) from None
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while (state := service.probe()) is not PortState.SERVICE:
        if state is PortState.OTHER_PROXY:
            raise CommandError(PORT_TAKEN_MESSAGE)
        if time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        elif manager.is_active():
            warn("The service has been started, but does not answer yet. Check again with: onward service status")
            return
        else:
            raise CommandError(f"The service does not stay up. Its log says why: {manager.log_hint}")
    echo(f"Onward is running at {service.address.origin}, and starts at each log-in.")


def _follow_new_address(service: Service) -> None:
    """Update the agents that use the service, if its port or its access token has changed."""
    for change in load_changes():
        if change.route is None or change.route not in service.routes:
            continue
        url = service.route_url(change.route)
        try:
            if change.is_in_force() and not url == change.edit.value == read_base_url(change.setting):
                point_at(change.agent, change.setting, url, service.routes[change.route], change.route)
                echo(f"Updated {change.setting} in {change.file}. Restart {change.agent} to apply this.")
        except SettingError as error:  # One agent's file must not keep the service from starting for the others.
            warn(str(error))


def _echo_service(service: Service | None, manager: ServiceManager | None, port_state: PortState) -> None:
    if service is None:
        echo(NOT_INSTALLED_MESSAGE)
        return
    if port_state is PortState.SERVICE:
        echo(f"The Onward service is running at {service.address.origin}.")
        link = f"{service.address.origin}/onward/"
        if sys.stdout.isatty() and service.settings.store != IN_MEMORY:  # A pipe or a file may be a log.
            link += f"#token={quote(load_admin_token(service.settings), safe='')}"
        echo(f"Inspector: {link}")
    elif port_state is PortState.OTHER_PROXY:
        echo(PORT_TAKEN_MESSAGE)
    else:
        echo(f"The Onward service is not running at {service.address.origin}. To start it: onward service install")
    echo(f"Settings:  {service_settings_path()}")
    if manager:
        echo(f"Unit:      {manager.unit_path}")
        echo(f"Log:       {manager.log_hint}")
    echo()


def _remove_settings(flag_names: frozenset[str]) -> None:
    service = load_service_if_valid()
    kept = remove_settings(flag_names)
    if kept:
        echo(f"The settings have your own additions, so they were kept as {kept}")
    else:
        echo(f"Removed {service_settings_path()}")
    if service and is_onward(service.address):
        warn(f"A proxy still answers at {service.address.origin}. If you started it yourself, stop it.")
    if service and service.settings.store != IN_MEMORY:
        echo(f"Stored sessions were kept in {create_database(service.settings.store).description}")


def _format_command() -> str:
    if sys.platform == "win32":
        return subprocess.list2cmdline(service_command())
    return shlex.join(service_command())
