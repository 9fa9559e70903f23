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

from onward.cli.commands.setup.writing import undo_changes
from onward.cli.output import CommandError, ExitCode, echo, echo_json, warn
from onward.engine.routes import check_not_own_upstream
from onward.errors import SettingError
from onward.server.admin_token import load_admin_token
from onward.server.runner import bind_listener
from onward.service.agents import WRITABLE_AGENTS, inspect_agent
from onward.service.changes import exclusive_access, load_changes, point_at
from onward.service.managers import ManagerError, ServiceManager, find_manager, service_command
from onward.service.paths import service_settings_path
from onward.service.settings_file import Service, draft_settings, remove_settings, save_settings
from onward.settings import SETTING_NAMES, load_settings, parse_settings, read_document
from onward.store.backends.factory import create_database
from onward.store.models import IN_MEMORY

START_TIMEOUT_SECONDS = 10  # The proxy starts in about a second, or longer if its store has to be migrated.
POLL_SECONDS = 0.1
NOT_INSTALLED_MESSAGE = "The Onward service is not installed. To install it, run: onward service install"


def install(options: argparse.Namespace) -> int:
    """Write the service's settings and its unit, and start or restart the service."""
    with exclusive_access():
        service = _write_settings(options)
        echo(f"Settings: {service_settings_path()}")
        _warn_of_unseen_variables()
        manager = find_manager()
        if manager is None:
            echo("Onward installs itself only with systemd or launchd. Have your system run this command at log-in:")
            echo(f"  {_format_command()}")
        else:
            manager.write_unit()
            echo(f"Unit:     {manager.unit_path}")
            echo(f"Log:      {manager.log_hint}")
            _start(manager, service)
        _follow_new_address(service)
    if service.settings.upstream or service.settings.anthropic_upstream:
        echo(f"The base URL for your other programs is {service.base_url}/v1, without /v1 for an Anthropic client.")
    if not load_changes():
        echo(f"Next, point an agent at it: onward setup {'|'.join(WRITABLE_AGENTS)} --write")
    return ExitCode.OK


def print_status(options: argparse.Namespace) -> int:
    """Say whether the service is running, and which agents use it. The exit code is 0 only if it is running."""
    service = Service.load()
    is_running = service is not None and service.is_running()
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
        _echo_service(service, manager, is_running=is_running)
        for state in agents:
            echo(f"{state.agent} {state.detail}")
    return ExitCode.OK if is_running else ExitCode.FAILURE


def uninstall(options: argparse.Namespace) -> int:
    """Restore the agents' settings, and only then stop the service and remove its files. The store is kept."""
    with exclusive_access():
        undo_changes(load_changes())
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
    installed = Service.load()
    if not (installed and installed.settings.port == settings.port and installed.is_running()):
        bind_listener(settings).close()
    check_not_own_upstream(settings)
    return save_settings(document)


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
    while not service.is_running():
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
        if change.route is None or change.route not in service.routes or not change.is_in_force():
            continue
        url = service.route_url(change.route)
        if url != change.edit.value:
            point_at(change.agent, change.setting, url, change.upstream, change.route)
            echo(f"Updated {change.setting} in {change.file}. Restart {change.agent} to apply this.")


def _echo_service(service: Service | None, manager: ServiceManager | None, *, is_running: bool) -> None:
    if service is None:
        echo(NOT_INSTALLED_MESSAGE)
        return
    if is_running:
        echo(f"The Onward service is running at {service.address.origin}.")
        link = f"{service.address.origin}/onward/"
        if sys.stdout.isatty() and service.settings.store != IN_MEMORY:  # A pipe or a file may be a log.
            link += f"#token={quote(load_admin_token(service.settings), safe='')}"
        echo(f"Inspector: {link}")
    else:
        echo(f"The Onward service is not running at {service.address.origin}. To start it: onward service install")
    echo(f"Settings:  {service_settings_path()}")
    if manager:
        echo(f"Unit:      {manager.unit_path}")
        echo(f"Log:       {manager.log_hint}")
    echo()


def _remove_settings(flag_names: frozenset[str]) -> None:
    try:
        service = Service.load()
    except SettingError:
        service = None
    kept = remove_settings(flag_names)
    if kept:
        echo(f"The settings have your own additions, so they were kept as {kept}")
    else:
        echo(f"Removed {service_settings_path()}")
    if service and service.is_running():
        warn(f"A proxy still answers at {service.address.origin}. If you started it yourself, stop it.")
    if service and service.settings.store != IN_MEMORY:
        echo(f"Stored sessions were kept in {create_database(service.settings.store).description}")


def _format_command() -> str:
    if sys.platform == "win32":
        return subprocess.list2cmdline(service_command())
    return shlex.join(service_command())
