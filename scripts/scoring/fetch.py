"""The `scripts/fetch-recordings` command."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import httpx
import msgspec

from scoring import trajectories
from scoring.errors import ScoringError
from scoring.terminal import ExitStatus, run_command, show_progress

DESCRIPTION = """
Download the public recordings that scripts/scoring/recordings.toml lists, into one directory for each set. A recording
that is already there is not downloaded again. Exits with 1 if any download failed.
"""
LISTING = Path(__file__).with_name("recordings.toml")
DEFAULT_DIRECTORY = Path(__file__).resolve().parents[2] / "recordings"
GITHUB_FILES_URL = "https://raw.githubusercontent.com"
LOG_FORMAT = "log"
TIMEOUT_SECONDS = 60


class PublicRecording(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where a recording is published. recordings.toml describes the fields."""

    name: str
    agent: str
    repository: str
    commit: str
    path: str
    licence: str
    format: str
    entry: str = ""

    @property
    def file_name(self) -> str:
        """The name under which the recording is saved."""
        return f"{self.name}.jsonl" if self.format == LOG_FORMAT else f"{self.name}.json"


def read_listing() -> dict[str, list[PublicRecording]]:
    """Return the public recordings, by the name of their set."""
    return msgspec.toml.decode(LISTING.read_bytes(), type=dict[str, list[PublicRecording]])


def main(arguments: Sequence[str]) -> ExitStatus:
    """Download the sets that the arguments name. Raises ScoringError."""
    listing = read_listing()
    parser = argparse.ArgumentParser(prog="scripts/fetch-recordings", description=DESCRIPTION)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"{', '.join(listing)} (default: all)")
    parser.add_argument("--into", type=Path, default=DEFAULT_DIRECTORY, help="default: recordings/ in the checkout")
    parser.add_argument(
        "--base-url", default=GITHUB_FILES_URL, help="serves REPOSITORY/COMMIT/PATH (default: %(default)s)"
    )
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.sets if name not in listing]:
        raise ScoringError(f"There is no set named {unknown[0]}. The sets are {', '.join(listing)}.")

    wanted = {
        options.into / set_name / recording.file_name: recording
        for set_name in options.sets or listing
        for recording in listing[set_name]
    }
    with (
        httpx.Client(timeout=TIMEOUT_SECONDS, follow_redirects=True) as client,
        show_progress("Downloading", len(wanted)) as advance,
    ):
        for target, recording in wanted.items():
            if not target.exists():
                _fetch(client, options.base_url, recording, target)
            advance()
    present = sum(target.exists() for target in wanted)
    print(f"{present} of {len(wanted)} recordings are in {options.into}.")
    return ExitStatus.OK if present == len(wanted) else ExitStatus.FAILED


def _fetch(client: httpx.Client, base_url: str, recording: PublicRecording, target: Path) -> None:
    """Download and save one recording, or say why that failed. Raises ScoringError if no other could succeed either."""
    url = f"{base_url.rstrip('/')}/{recording.repository}/{recording.commit}/{quote(recording.path)}"
    try:
        response = client.get(url)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ScoringError(f"Cannot download from {base_url}: {error}") from error
    if not response.is_success:
        print(f"{recording.name}: {url} returned {response.status_code}.", file=sys.stderr)
        return

    content = response.content
    if recording.format != LOG_FORMAT:
        try:
            content = json.dumps(trajectories.READERS[recording.format](content.decode(), recording.entry)).encode()
        except (ValueError, LookupError, TypeError) as error:
            print(f"{recording.name}: {url} is not in the {recording.format} format ({error!r}).", file=sys.stderr)
            return
    partial_file = target.with_suffix(".part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial_file.write_bytes(content)
        partial_file.replace(target)
    except OSError as error:
        raise ScoringError(f"Cannot write {target}: {error.strerror}.") from error


if __name__ == "__main__":
    run_command(main)
