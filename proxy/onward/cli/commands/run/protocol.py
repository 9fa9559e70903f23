"""The messages between `onward run` and its host process, which travel as pickles on the host's standard streams.

    run  -> host   `HostConfig`
    host -> run    the origin of each proxy as a list, or a `SettingError`
    run  -> host   the `LaunchPlan`, for its `files_after_exit`, just before the agent starts
    run  -> host   None, once the agent has ended
    host -> run    `HostResult`

If `onward run` is killed, the host reads None for each message that remains, and so ends as usual.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from onward.core.records import SessionIdentity
from onward.launchers.base import LaunchEnv
from onward.settings import Settings


@dataclass(frozen=True, slots=True)
class HostConfig:
    """What the host process is to run.

    Attributes:
        proxies: The settings of each proxy.
        folder: A temporary folder for the files of the launch, which the host deletes at its end.
        agent: The agent's key in `LAUNCHERS`, or None for any other command.
        launch_env: The environment in which to ask that agent whether it has work in the background.
    """

    proxies: Sequence[Settings]
    folder: Path
    agent: str | None = None
    launch_env: LaunchEnv | None = None


@dataclass(frozen=True, slots=True)
class RunSummary:
    """What happened during a run, in words.

    Attributes:
        notes: Sentences about calls that were out of the ordinary.
        costs: Sentences about the cost, or None if no call has a price.
        counts: The counts of calls, prunes and compactions, and the largest sizes.
        main_session: The session that was last worked in.
    """

    notes: Sequence[str]
    costs: str | None
    counts: str
    main_session: SessionIdentity


@dataclass(frozen=True, slots=True)
class HostResult:
    """The host's last message.

    Attributes:
        summary: What happened, or None if no model call came through.
        stays_up: Whether the proxies go on serving the agent's sessions in the background.
    """

    summary: RunSummary | None
    stays_up: bool


def send_message(stream: IO[bytes], message: object) -> None:
    """Send a message. If the other process has ended, the next attempt to receive shows that."""
    with contextlib.suppress(OSError):
        pickle.dump(message, stream)
        stream.flush()


def receive_message(stream: IO[bytes]) -> Any:
    """Wait for the next message, and return it. The result is None if the other process has ended."""
    try:
        return pickle.load(stream)
    except EOFError:
        return None
