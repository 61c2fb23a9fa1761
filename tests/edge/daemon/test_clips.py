"""Clips on the vehicle: what they hold, and when they are sent."""

import json
import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import pytest

from edge.daemon.sinks.clips import AFTER_A_FAULT_S, AFTER_S, BEFORE_A_PLUME_S, SILENT_S, VALUES_BEFORE, ClipCutter
from edge.journal.clips import STORM_GAP_S, ClipOutbox, NewClip
from edge.journal.database import reading
from edge.journal.store import JournalStore
from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.clips import MAX_PACKED_BYTES, Clip
from edge.scoring.facts import SourceFacts
from edge.scoring.pipeline import Pipeline
from firmware_bridge.frames import ArrayCells, Block, Channel, Layout
from tests.edge.daemon.test_uplink import plain
from tests.support import wait_until

START_S = 1_700_000_000
COLUMNS = Channel("CH4", "ppm"), Channel("GPS_ABS_LAT"), Channel("GPS_ABS_LONG"), Channel("driver_badge")
LAYOUT = Layout("csv", COLUMNS)
KIB = 1024


class Van:
    """A pipeline and its cutter, which hands its clips to this in place of a journal."""

    def __init__(self, facts=None):
        self.clips, self.events, self._rows = [], [], 0
        self._pipeline = Pipeline(NO_BUNDLE, facts)
        self.cutter = ClipCutter(self._pipeline, self, "van-1")

    def add_clip(self, clip):
        if not clip.is_draft:
            self.clips.append(msgspec.json.decode(clip.message(), type=Clip))

    def drive(self, ch4_ppm, rows_a_block=1):
        seq = np.arange(len(ch4_ppm)) + self._rows
        self._rows += len(seq)
        values = np.stack([ch4_ppm, 41.6 + seq * 1e-4, np.full(len(seq), -93.6), np.full(len(seq), 7.0)], 1)
        whole = Block(LAYOUT, seq.tolist(), (seq + float(START_S)).tolist(), ArrayCells(values))
        for start in range(0, len(seq), rows_a_block):
            self.take(whole[start : start + rows_a_block])
        return self

    def take(self, block):
        self.cutter.take_frames(block, scored := self._pipeline.score("analyser", block))
        self.events += scored.events


def air(rows):
    return np.round(1.95 + np.random.default_rng(rows).normal(0, 0.002, rows), 4)


@pytest.mark.parametrize("rows_a_block", [1, 256])
def test_a_high_plume_gives_its_readings_and_positions_and_a_medium_one_gives_nothing(rows_a_block):
    ch4_ppm = np.concatenate([air(9000), [2.9], air(999), [30.0, 12.0], air(300)])
    van = Van(SourceFacts(threshold_percent=15, units={"CH4": "ppm"})).drive(ch4_ppm, rows_a_block)
    (clip,) = van.clips
    assert (clip.id, clip.time, clip.facts) == (van.events[-1].id, START_S + 10_000, {"threshold_percent": 15})
    assert [channel.name for channel in clip.channels] == ["CH4", "latitude", "longitude"]
    rows = np.arange(10_000 - BEFORE_A_PLUME_S, 10_001 + AFTER_S).astype(int)
    assert clip.rows()[:, :3].tolist() == np.stack([rows + START_S, ch4_ppm[rows], 41.6 + rows * 1e-4], 1).tolist()


def test_a_faults_clip_goes_far_back_is_sent_again_longer_and_holds_no_position():
    van = Van().drive(np.concatenate([air(20_000), np.full(1000, 1.95)]), 50)
    assert [event.event for event in van.events] == ["fault_raised"]
    assert [clip.after_s for clip in van.clips] == [AFTER_S, AFTER_A_FAULT_S]
    clip = van.clips[-1]
    assert clip.channels == (Channel("CH4", "ppm"),)
    assert 2000 < len(clip.rows()) < VALUES_BEFORE


def test_a_clip_is_cut_short_when_its_source_falls_silent():
    van = Van().drive(np.append(air(100), 30.0))
    for second in range(int(SILENT_S) + 1):
        assert not van.clips
        van.cutter.tick(None, second)
    assert len(van.clips[0].rows()) == 101


def test_a_clip_is_cut_around_its_alarm_though_the_devices_clock_steps_just_after_it():
    van = Van()
    for first, times_s, ch4_ppm, arrival_s in [
        *((row, [START_S + row], [1.95], 100.0 + row) for row in range(40)),
        *((40 + row, [START_S + 2000 + row], [1.95], 2100.0 + row) for row in range(10)),
        (50, [START_S + 2010, START_S + 3000], [9.0, 1.95], 2110.0),
    ]:
        values = np.array([[ppm, 41.6, -93.6, 7.0] for ppm in ch4_ppm])
        seq = range(first, first + len(values))
        van.take(Block(LAYOUT, seq, times_s, ArrayCells(values), arrival_s=[arrival_s] * len(seq)))
    for _ in range(int(SILENT_S) + 1):
        van.cutter.tick(None, 0.0)
    assert 9.0 in van.clips[0].rows()[:, 1]


def test_rows_that_do_not_compress_lose_their_earliest():
    rows = np.random.default_rng(0).normal(size=(4000, 9))
    clip = Clip(id="1", monitor="m", kind="k", time=0, channels=(Channel("x"),) * 8).with_rows(rows)
    assert MAX_PACKED_BYTES / 2 < len(clip.frames) <= MAX_PACKED_BYTES
    assert np.array_equal(clip.rows(), rows[-len(clip.rows()) :])


def clip_named(name):
    return NewClip(name, name[0], lambda: json.dumps({"id": name}).encode().ljust(10 * KIB))


def store_new(outbox, store):
    while outbox.has_work:
        outbox.work(lambda: store)


def sent_by(outbox, store):
    sent = []
    store_new(outbox, store)
    while outbox.ready:
        sent.append(json.loads(outbox.ready.message)["id"])
        outbox.ready.delivered = True
        outbox.work(lambda: store)
    return sent


def test_the_daily_cap_outlasts_a_restart_and_monitors_take_turns_within_it(tmp_path):
    with closing(JournalStore(tmp_path / "journal", 2**20)) as store:
        store.prepare()
        outbox = ClipOutbox(35 * KIB, 8 * 65 * KIB)
        for name in ("m0", "m1", "s1", "m2", "m3", "m4", "m4", "m5"):
            outbox.add(clip_named(name), 0.0)
        assert sent_by(outbox, store) == ["m5", "s1", "m4"]
        assert sent_by(ClipOutbox(35 * KIB, 2**20), store) == []
        with store.transaction() as db:
            db.execute("UPDATE clips_sent SET time = time - 86400")
        assert sent_by(ClipOutbox(99 * KIB, 2**20), store) == ["m3", "m2", "m1"], "the oldest had no room to wait"


def test_a_storm_of_alarms_is_thinned_only_once_a_days_clips_are_waiting(tmp_path):
    with closing(JournalStore(tmp_path / "journal", 2**20)) as store:
        store.prepare()
        outbox = ClipOutbox(25 * KIB, 2**22)
        storm = [("m0", 0), ("m1", 0), ("m2", 0), ("m3", 0), ("s0", 0), ("m4", STORM_GAP_S / 2), ("m5", STORM_GAP_S)]
        for name, now_s in storm:
            outbox.add(clip_named(name), now_s)
            store_new(outbox, store)
        assert sorted(sent_by(ClipOutbox(2**20, 2**22), store)) == ["m0", "m1", "m2", "m5", "s0"]


def send_high_plume(device):
    device.send(device.rows(30.0, *air(70)))


def test_a_clip_waits_through_an_outage_and_a_power_cut_and_follows_the_events(rig):
    broker, device = rig.broker().start().subscribe(), rig.device()
    broker.stop()
    offline = rig.run_config(plain(broker))
    device.send_clean_air()
    send_high_plume(device)
    device.send_plumes(20)
    offline.until_status(lambda status: status.journal.clips_waiting == 1 and status.journal.backlog == 42)
    offline.kill()
    broker.start()
    daemon = rig.run_config(plain(broker))
    (message,) = daemon.until(lambda: broker.received("clips"), "the clip")
    assert [each["type"] for _, each in broker.messages if each["type"] in ("event", "clip")].index("clip") >= 42
    assert msgspec.json.decode(json.dumps(message), type=Clip).rows()[40].tolist() == [START_S + 40, 30.0]
    daemon.until_status(lambda status: status.journal.clips_waiting == 0)


def test_a_power_cut_just_after_an_alarm_leaves_its_clip(rig):
    def drafts():
        with reading(rig.state) as journal:
            return journal.execute("SELECT * FROM clips").fetchall()

    broker, device = rig.broker().start().subscribe(), rig.device()
    daemon = rig.run_config(plain(broker))
    device.send_clean_air()
    device.send(device.rows(30.0))
    daemon.until_events("plume_started")
    daemon.until(drafts, "the draft")
    daemon.kill()
    assert broker.received("clips") == []
    (message,) = rig.run_config(plain(broker)).until(lambda: broker.received("clips"), "the clip")
    assert msgspec.json.decode(json.dumps(message), type=Clip).rows()[40].tolist() == [START_S + 40, 30.0]


@pytest.mark.parametrize("clips", ["true", "false"])
def test_a_stop_sends_what_there_is_of_a_clip_unless_clips_are_off(rig, clips):
    broker, device = rig.broker().start().subscribe(), rig.device()
    daemon = rig.run_config(f"{plain(broker)}clips = {clips}")
    daemon.until_logged("Connected")
    device.send_clean_air()
    device.send(device.rows(30.0))
    daemon.until_events("plume_started")
    daemon.stop()
    wait_until(lambda: len(broker.received("presence")) == 2, "the farewell")
    wait_until(lambda: len(broker.received("clips")) == (clips == "true"), "the clip")
    with closing(sqlite3.connect(rig.state / "journal.sqlite")) as journal:
        assert journal.execute("SELECT count(*) FROM clips_sent").fetchone() == (clips == "true",)


def test_a_broker_that_hangs_up_on_clips_still_gets_every_alarm(rig):
    broker, device = rig.broker("allow_anonymous true\nmax_packet_size 1500").start().subscribe(), rig.device()
    daemon = rig.run_config(plain(broker))
    device.send_clean_air()
    device.send(device.rows(*air(400)))
    send_high_plume(device)
    daemon.until(lambda: daemon.log.count("Connected") >= 2, "a second connection")
    device.send_plumes(1)
    daemon.until(lambda: len({message["message_id"] for message in broker.received("events")}) == 4, "the events")
    daemon.until_status(lambda status: status.journal.clips_waiting == 1)
    assert broker.received("clips") == []
