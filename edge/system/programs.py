"""Running the system's own programs."""

import subprocess

from firmware_bridge.errors import RoadwatchError


def run_program(*command: str) -> None:
    """Raises RoadwatchError, with the program's own words, if it fails."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError as error:
        raise RoadwatchError(f"`{command[0]}` is not installed.") from error
    if done.returncode:
        raise RoadwatchError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
