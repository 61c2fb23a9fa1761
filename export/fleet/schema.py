"""The reports database's tables, as the steps that build them. A step is never changed once it has been released."""

import sqlite3

APPLICATION_ID = int.from_bytes(b"rdwf")
_STEPS = (
    f"""
    PRAGMA application_id = {APPLICATION_ID};
    CREATE TABLE vehicles (id TEXT PRIMARY KEY, report TEXT NOT NULL);
    CREATE TABLE history (vehicle TEXT, message_id TEXT, entry TEXT NOT NULL, UNIQUE (vehicle, message_id))
    """,
    """
    CREATE TABLE events (
        number INTEGER PRIMARY KEY, vehicle TEXT NOT NULL, message_id TEXT NOT NULL, event TEXT NOT NULL,
        id TEXT NOT NULL, time REAL NOT NULL, record TEXT NOT NULL, UNIQUE (vehicle, id, message_id)
    );
    CREATE INDEX events_by_name ON events (event, vehicle, time);
    INSERT INTO events (vehicle, message_id, event, id, time, record)
        SELECT vehicle, message_id, json_extract(entry, '$.event'), message_id,
            coalesce(json_extract(entry, '$.gateway_time'), 0), entry
        FROM history ORDER BY rowid;
    DROP TABLE history;
    CREATE TABLE alarms (
        vehicle TEXT NOT NULL, id TEXT NOT NULL, event TEXT NOT NULL, summary TEXT NOT NULL, source TEXT,
        monitor TEXT, bundle TEXT, time REAL NOT NULL, ended REAL, open INTEGER NOT NULL, label INTEGER,
        gateway_time REAL NOT NULL, last_message_id TEXT NOT NULL, message_id TEXT NOT NULL, UNIQUE (vehicle, id)
    );
    CREATE INDEX open_alarms ON alarms (vehicle) WHERE open;
    CREATE INDEX alarms_by_time ON alarms (time);
    CREATE TABLE clips (vehicle TEXT NOT NULL, id TEXT NOT NULL, clip BLOB NOT NULL, UNIQUE (vehicle, id));
    CREATE TABLE hours (bundle TEXT, vehicle TEXT, hours REAL NOT NULL, PRIMARY KEY (bundle, vehicle)) WITHOUT ROWID;
    CREATE TABLE collector (client_id TEXT NOT NULL, has_subscribed INTEGER NOT NULL);
    INSERT INTO collector VALUES ('roadwatch-' || lower(hex(randomblob(6))), 0)
    """,
    """
    ALTER TABLE alarms ADD COLUMN severity TEXT;
    ALTER TABLE alarms ADD COLUMN title TEXT NOT NULL DEFAULT '';
    ALTER TABLE alarms ADD COLUMN advice TEXT NOT NULL DEFAULT '';
    ALTER TABLE alarms ADD COLUMN failed_check TEXT NOT NULL DEFAULT '';
    ALTER TABLE alarms ADD COLUMN count INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE alarms ADD COLUMN installation TEXT;
    ALTER TABLE alarms ADD COLUMN last_number INTEGER;
    ALTER TABLE alarms ADD COLUMN latest_time REAL;
    ALTER TABLE alarms ADD COLUMN forgotten INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE alarms ADD COLUMN ended_by TEXT;
    CREATE INDEX unsure_alarms ON alarms (latest_time) WHERE latest_time NOT NULL;
    ALTER TABLE events ADD COLUMN received REAL;
    ALTER TABLE events ADD COLUMN latest_time REAL;
    ALTER TABLE events ADD COLUMN run TEXT;
    CREATE INDEX events_by_run ON events (vehicle, run) WHERE run NOT NULL;
    CREATE TABLE runs (
        vehicle TEXT, name TEXT, start REAL NOT NULL, claimed_start REAL NOT NULL, latest_start REAL NOT NULL,
        known_by INTEGER NOT NULL, length_s REAL NOT NULL, installation TEXT, first_number INTEGER,
        PRIMARY KEY (vehicle, name)
    ) WITHOUT ROWID;
    CREATE INDEX runs_in_order ON runs (vehicle, installation, first_number) WHERE first_number NOT NULL;
    ALTER TABLE collector ADD COLUMN migrated REAL;
    ALTER TABLE collector ADD COLUMN swept_through INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE collector ADD COLUMN alive REAL;
    ALTER TABLE collector ADD COLUMN problem TEXT;
    CREATE INDEX high_plumes ON alarms (time) WHERE event = 'plume_started' AND severity = 'service';
    CREATE TABLE actions (
        vehicle TEXT NOT NULL, id TEXT NOT NULL, time REAL NOT NULL, person TEXT NOT NULL, action TEXT NOT NULL,
        note TEXT NOT NULL
    );
    CREATE INDEX actions_by_alarm ON actions (vehicle, id);
    CREATE TABLE news (
        number INTEGER PRIMARY KEY AUTOINCREMENT, vehicle TEXT NOT NULL, id TEXT NOT NULL, severity TEXT NOT NULL,
        UNIQUE (vehicle, id, severity)
    );
    CREATE TABLE outboxes (
        name TEXT PRIMARY KEY, began_after INTEGER NOT NULL, sent_through INTEGER NOT NULL, sent REAL NOT NULL
    );
    CREATE TABLE logins (vehicle TEXT PRIMARY KEY, password_hash TEXT NOT NULL);
    CREATE TABLE people (name TEXT PRIMARY KEY, password_hash TEXT NOT NULL, may_act INTEGER NOT NULL);
    UPDATE collector SET migrated = strftime('%s', 'now')
    """,
)
REPORTS_FORMAT_VERSION = len(_STEPS)


def migrate(connection: sqlite3.Connection) -> None:
    """In one transaction, from any older version or from an empty file. Raises sqlite3.Error."""
    connection.execute("PRAGMA journal_mode = WAL")
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        (version,) = connection.execute("PRAGMA user_version").fetchone()  # Another command may have been quicker.
        for step in _STEPS[version:]:
            for statement in step.split(";"):
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {REPORTS_FORMAT_VERSION}")
