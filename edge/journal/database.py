"""The journal's file format, and opening it to read."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from edge.state import StateFolder
from edge.versions import refuse_if_newer
from firmware_bridge.errors import FormatError

JOURNAL_FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"rdwj")
SCHEMA = f"""
BEGIN;
CREATE TABLE batches (number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, data BLOB NOT NULL);
CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, gateway_time REAL NOT NULL, record TEXT NOT NULL);
CREATE TABLE outbox (number INTEGER PRIMARY KEY, message_id TEXT NOT NULL);
CREATE TABLE open_plumes (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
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
