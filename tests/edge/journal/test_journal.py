import json
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.journal.batches import BatchBuilder, SourceSetup, compress, decode_batch
from edge.journal.entries import Entry, Stamp
from edge.journal.store import DISK_RESERVE_BYTES, JournalStore
from edge.journal.writer import Journal
from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.journals import is_journal, read_events, read_journal
from edge.scoring.facts import SourceFacts
from edge.scoring.pipeline import Pipeline
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.formats.wire.encoder import WireEncoder
from firmware_bridge.formats.wire.schema import Field
from tests.firmware_bridge.formats.test_text import fed
from tests.support import refusal

MIB = 2**20
SETUPS = {
    "analyser": SourceSetup(SourceFacts(inlet_delay_s=4, columns=("time", "CH4 (ppm)"))),
    "board": SourceSetup(SourceFacts()),
}


def event(number, padding=0):
    return Entry(f"run-{number}", Stamp(0.0), json.dumps({"number": number, "padding": "x" * padding}).encode())


def scored_blocks():
    """A headerless analyser, between the frames of a board that restarts and then sends the same bytes again."""
    decoders = {"analyser": make_decoder("csv", SETUPS["analyser"].facts), "board": make_decoder("binary")}
    first_frame = WireEncoder([Field("CH4", "ppm")]).encode([2.0])
    arrivals = [
        ("analyser", b".9\n1,1.9\ncut\n2,6.0\n"),
        ("board", first_frame),
        ("analyser", b"3,1.8\n"),
        ("board", first_frame),
    ]
    pipeline = Pipeline(NO_BUNDLE)
    for arrival_s, (source, data) in enumerate(arrivals, start=100):
        for block in fed(decoders[source], data):
            block.arrival_s = [float(arrival_s)] * len(block)
            yield source, block, pipeline.score(source, block)


def described(source, block):
    values = block.cells.numbers((0,)).tolist()
    return source, block.layout.channels, block.seq, block.time_s, block.arrival_s, block.raw, block.restarted, values


def write_run(path, run="first", events=()):
    journal = Journal(path, 16, run, SETUPS, wake=lambda: None)
    for _, *scored in scored_blocks():
        journal.add_frames(*scored)
    for entry in events:
        journal.add_events([entry], {})
    journal.close()
    return journal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.sqlite"


@pytest.fixture
def store(path):
    with closing(JournalStore(path, MIB)) as opened:
        opened.prepare()
        yield opened


def column(path, query):
    with closing(sqlite3.connect(path)) as connection:
        return [value for (value,) in connection.execute(query)]


def test_each_run_reads_back_as_it_arrived_with_its_facts_and_flags(path):
    write_run(path, "first")
    write_run(path, "second")
    runs = [(recording.facts, list(recording.deliveries)) for recording in read_journal(path.parent)]
    assert len(runs) == 2
    for facts, deliveries in runs:
        assert facts["analyser"].inlet_delay_s == 4
        assert [described(d.source, d.block) for d in deliveries] == [described(*s[:2]) for s in scored_blocks()]
        assert [dict(d.alarms)["methane"] for d in deliveries] == [[False, True], [False], [False], [False]]
    assert [file.name for file in path.parent.iterdir()] == [path.name]


def test_the_cap_drops_the_oldest_frames_before_any_event(path, store):
    for number in range(200):
        assert store.write([event(number)], {}, [], str(number), [os.urandom(30_000)]) == 1
        assert store.size_bytes() <= MIB
    runs = column(path, "SELECT CAST(run AS INTEGER) FROM batches")
    assert runs == list(range(runs[0], 200))
    assert runs[0] > 100
    assert len(list(read_events(path))) == store.backlog == 200


def test_when_events_alone_fill_the_cap_the_oldest_go_and_are_counted(path, store):
    for first in range(0, 2000, 50):
        store.write([event(first + number, padding=900) for number in range(50)], {}, [], "run", [])
    numbers = [record["number"] for record in read_events(path)]
    assert numbers == list(range(store.unsent_dropped, 2000))
    assert 0 < store.backlog == len(numbers) < 2000
    assert store.write([], {}, [], "run", [os.urandom(200_000)]) == 0
    assert len(list(read_events(path))) == len(numbers)


def test_on_a_disk_that_is_nearly_full_frames_reuse_their_own_room(path, store, monkeypatch):
    store.write([], {}, [], "old", [os.urandom(30_000) for _ in range(8)])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=DISK_RESERVE_BYTES // 2))
    pages = column(path, "PRAGMA page_count")
    for _ in range(20):
        assert store.write([], {}, [], "new", [os.urandom(30_000)]) == 1
    assert column(path, "PRAGMA page_count") == pages


def test_a_held_reader_cannot_grow_the_log_without_bound_or_keep_out_events(path, store):
    store.write([event(0)], {}, [], "run", [])
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchall()
        written = [store.write([event(number)], {}, [], "run", [os.urandom(500_000)]) for number in range(1, 13)]
        assert written[-2:] == [0, 0]
        assert store.size_bytes() < 6 * MIB
    assert store.write([], {}, [], "run", [b"frames"]) == 1
    assert len(list(read_events(path))) == 13


def test_the_outbox_gives_each_event_once_and_again_after_a_restart_unless_it_was_delivered(path, store):
    store.write([event(number) for number in range(5)], {}, [], "run", [])
    fetched = store.next_unsent(3) + store.next_unsent(3) + store.next_unsent(3)
    assert [entry.message_id for entry in fetched] == [f"run-{number}" for number in range(5)]
    of_another_journal = Entry("other-1", Stamp(0.0), b"{}", number=fetched[0].number)
    store.write([], {}, [of_another_journal, *fetched[1:4]], "run", [])
    with closing(JournalStore(path, MIB)) as restarted:
        restarted.prepare()
        assert [entry.message_id for entry in restarted.next_unsent(9)] == ["run-0", "run-4"]


@pytest.mark.parametrize("offset", [0, 1024, 3 * 1024])
def test_a_damaged_journal_is_set_aside_unchanged_and_a_new_one_takes_the_events(path, offset):
    write_run(path, events=[event(1)])
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 1024)
    damaged = path.read_bytes()
    [notice] = write_run(path, events=[event(2)]).notices
    assert (path.parent / notice.file).read_bytes() == damaged
    assert [record["number"] for record in read_events(path)] == [2]


def test_a_journal_that_is_deleted_under_the_daemon_is_started_again(path):
    journal = Journal(path, 16, "run", SETUPS, wake=lambda: None)
    journal.add_events([event(1)], {})
    journal.flush()
    path.unlink()
    journal.add_events([event(2)], {})
    journal.close()
    assert [record["number"] for record in read_events(path)] == [2]


def test_a_damaged_batch_is_passed_over_with_a_warning(path, caplog):
    write_run(path, "first")
    write_run(path, "second")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE batches SET data = substr(data, 1, 50) WHERE run = 'first'")
    assert [len(list(recording.deliveries)) for recording in read_journal(path)] == [4]
    assert "damaged" in caplog.text


@given(st.integers(0, 10_000), st.binary(min_size=1, max_size=4), st.booleans())
def test_a_mangled_batch_is_refused_or_is_consistent(at, noise, compressed):
    builder = BatchBuilder(SETUPS)
    for _, *scored in scored_blocks():
        builder.add(*scored)
    stored = bytearray(compress(builder.take()) if compressed else builder.take())
    at %= len(stored)
    stored[at : at + len(noise)] = noise
    with suppress(ValueError):
        batch = decode_batch(bytes(stored))
        assert sum(batch.turns[1::2]) == sum(len(part.raw) for part in batch.parts)


@pytest.mark.parametrize(("pragma", "message"), [("user_version", "Upgrade"), ("application_id", "not a roadwatch")])
def test_a_newer_journal_or_another_database_is_refused(path, pragma, message):
    write_run(path)
    column(path, f"PRAGMA {pragma} = 99")
    assert is_journal(path)
    with pytest.raises(FormatError, match=message):
        list(read_events(path))


def test_a_snapshot_needs_a_journal_and_never_replaces_it(path, tmp_path_factory):
    output = tmp_path_factory.mktemp("copies") / "copy"
    assert "no journal" in refusal("snapshot", "--state", path.parent, "-o", output)
    write_run(path)
    assert "inside the state folder" in refusal("snapshot", "--state", path.parent, "-o", path)
    assert not list(output.parent.iterdir())
