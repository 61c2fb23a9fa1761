import itertools
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from edge.journal.database import JOURNAL_FORMAT_VERSION
from edge.journal.store import JournalStore
from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.pipeline import Pipeline
from tests.support import PROJECT

KILLED_AT_A_STATEMENT = """
import itertools, os, pathlib, sys
from edge.journal.store import JournalStore
store, steps = JournalStore(pathlib.Path(sys.argv[1]), 2**24), itertools.count()
store._db.set_trace_callback(lambda _: next(steps) == int(sys.argv[2]) and os.kill(os.getpid(), 9))
store.prepare()
os._exit(0)
"""
FAULTS = [
    {"event": "fault_raised", "id": "a-1", "monitor": "brakes"},
    {"event": "fault_raised", "id": "s-1", "monitor": "engine", "sensor": "rpm"},
    {"event": "fault_raised", "id": "s-2", "monitor": "engine", "sensor": "MAF"},
    {"event": "fault_cleared", "id": "s-1", "monitor": "engine", "sensor": "rpm"},
    {"event": "sensor_lost", "id": "s-3", "monitor": "engine", "sensor": "load"},
]


@pytest.fixture
def old_journal(tmp_path):
    """The sample of version 1, as if the power had gone during a plume and some faults, with nothing delivered."""
    path = shutil.copy(PROJECT / "tests/samples/v1/state/journal.sqlite", tmp_path / "old.sqlite")
    with closing(sqlite3.connect(path)) as db, db:
        records = [json.dumps(event | {"source": "truck"}) for event in FAULTS]
        db.executemany("INSERT INTO events (gateway_time, record) VALUES (0, ?)", zip([*records, "{damaged"]))
        db.execute("REPLACE INTO outbox SELECT number, 'message-' || number FROM events")
        db.execute("INSERT INTO open_plumes SELECT 'p', record FROM events WHERE record LIKE '%plume_started%' LIMIT 1")
    return path


def contents(path):
    with closing(sqlite3.connect(path)) as db:
        tables = {"events": "number, gateway_time, record", "outbox": "*", "batches": "*"}
        return {table: db.execute(f"SELECT {columns} FROM {table}").fetchall() for table, columns in tables.items()}


def migrated_states(path):
    with closing(JournalStore(path, 2**24)) as store:
        store.prepare()
        return store.states()


def schema(path):
    with closing(sqlite3.connect(path)) as db:
        columns = db.execute("SELECT m.name, c.* FROM sqlite_schema m, pragma_table_info(m.name) c")
        return sorted(columns), db.execute("PRAGMA user_version").fetchone()


def test_open_episodes_carry_over_and_nothing_else_changes(old_journal, tmp_path):
    before, saved = contents(old_journal), migrated_states(old_journal)
    assert contents(old_journal) == before
    migrated_states(tmp_path / "new.sqlite")
    assert schema(old_journal) == schema(tmp_path / "new.sqlite")
    assert schema(old_journal)[1] == (JOURNAL_FORMAT_VERSION,)

    pipeline = Pipeline(NO_BUNDLE)
    (plume,) = pipeline.restore(saved)
    shown = {alarm.id: alarm.text for alarm in pipeline.states_of("truck").listed_alarms(0)}
    assert shown == {"a-1": "fault raised", "s-2": "fault raised: MAF", "s-3": "sensor lost: load"}
    assert (plume.event, plume.source, plume.level, plume.end) == ("plume", "analyser", "medium", plume.time)
    brakes, engine = (pipeline.states_of("truck").by_monitor[name].alarms for name in ("brakes", "engine"))
    ids = [{key: alarm.listed.id for key, alarm in rule.open.items()} for rule in (*brakes.values(), *engine.values())]
    assert ids == [{"": "a-1"}, {"MAF": "s-2"}, {"load": "s-3"}]


def test_a_kill_at_any_step_loses_nothing(old_journal, tmp_path):
    before, expected = contents(old_journal), migrated_states(shutil.copy(old_journal, tmp_path / "calm.sqlite"))
    for step in itertools.count():
        path = shutil.copy(old_journal, tmp_path / f"killed-{step}.sqlite")
        status = subprocess.run([sys.executable, "-c", KILLED_AT_A_STATEMENT, path, str(step)]).returncode
        assert (migrated_states(path), contents(path)) == (expected, before)
        if status != -9:
            break
    assert (status, step > 15) == (0, True)
