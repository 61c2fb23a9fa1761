"""Copying a journal while its daemon runs."""

import sqlite3
from contextlib import closing
from pathlib import Path

from edge.journal.database import reading
from edge.state import StateFolder
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import atomic_write


def take_snapshot(state: StateFolder, output: Path) -> None:
    """Write one file that holds the journal as it stood at one moment. Raises RoadwatchError or OSError."""
    state.check()
    if output.exists() and not output.is_file():
        raise RoadwatchError(f"A snapshot is a database, and {output} is not a plain file. Give -o a file's name.")
    if output.exists() and output.resolve().is_relative_to(state.path.resolve()):
        raise RoadwatchError(f"{output} is inside the state folder, and may be the daemon's. Give -o another name.")
    with reading(state.path) as journal, atomic_write(output, mode=0o640) as file:
        try:
            with closing(sqlite3.connect(file.name)) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                journal.backup(
                    copy
                )  # In one step, since a copy in several starts over at each of the daemon's commits.
                copy.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.Error as error:
            raise RoadwatchError(f"Cannot copy the journal to {output}: {error}. Check its free space.") from error
