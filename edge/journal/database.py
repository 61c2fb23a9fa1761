"""The journal's file format, and reading or copying it while its daemon runs."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from edge.system.state import StateFolder
from edge.system.versions import refuse_if_newer
from firmware_bridge.errors import FormatError, RoadwatchError
from firmware_bridge.files import atomic_write

JOURNAL_FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"rdwj")
SCHEMA = f"""
BEGIN;
CREATE TABLE batches (number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, data BLOB NOT NULL);
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT, gateway_time REAL NOT NULL, record TEXT NOT NULL,
    message_id TEXT, stamp TEXT, was_resent INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE installation (id TEXT NOT NULL, first_event INTEGER NOT NULL, request TEXT, owed_bytes REAL NOT NULL);
INSERT INTO installation VALUES (lower(hex(randomblob(6))), 1, NULL, 0);
CREATE TABLE outbox (number INTEGER PRIMARY KEY, message_id TEXT NOT NULL);
CREATE TABLE states (source TEXT, monitor TEXT, data BLOB NOT NULL, PRIMARY KEY (source, monitor)) WITHOUT ROWID;
CREATE TABLE clips (
    number INTEGER PRIMARY KEY, monitor TEXT NOT NULL, message BLOB NOT NULL, is_draft INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE clips_sent (time REAL NOT NULL, monitor TEXT NOT NULL, bytes INTEGER NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {JOURNAL_FORMAT_VERSION};
COMMIT;
"""


def journal_file(path: Path) -> Path:
    """The journal of a state folder, or else the path itself, as that of a snapshot."""
    return StateFolder(path).journal if path.is_dir() else path


def format_version(connection: sqlite3.Connection) -> int | None:
    """None for a database that is not a journal."""
    found: tuple[int, int] = connection.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    return found[1] if found[0] == APPLICATION_ID else None


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection to a state folder's journal, or to a snapshot.

    Fetch all of each query at once: a query left open keeps the daemon from emptying its write-ahead log.
    Raises FormatError, also for SQLite's errors inside the block.
    """
    file = journal_file(path)
    if not file.is_file():
        raise FormatError(f"There is no journal in {path} yet. `roadwatch run --state {path}` starts one.")
    try:
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("PRAGMA trusted_schema = OFF")
            connection.execute("PRAGMA cache_size = -256")  # In KiB. Each page is read once.
            version = format_version(connection)
            if version is None:
                raise FormatError(f"{file} is a database, but not a roadwatch journal.")
            refuse_if_newer(f"Journal {file}", version, JOURNAL_FORMAT_VERSION, FormatError)
            yield connection
    except sqlite3.Error as error:
        raise FormatError(
            f"Cannot read journal {file}: {error}. If a daemon owns it, copy it with `roadwatch snapshot`, as its user."
        ) from error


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
                journal.backup(copy)  # In one step: a copy in several starts over at each of the daemon's commits.
                copy.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.Error as error:
            raise RoadwatchError(f"Cannot copy the journal to {output}: {error}. Check its free space.") from error
