"""Power cuts, failing disks, blocked readers and wrong clocks."""

import json
import os
import random
import re
import resource
import socket
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from edge.recordings.journals import read_events, read_journal
from firmware_bridge.formats.wire.encoder import WireEncoder
from firmware_bridge.formats.wire.schema import Field
from tests.edge.daemon.rig import CLEAN_PPM, HEADER, PLUME_PPM, keep_sending
from tests.support import endurance, program, roadwatch, wait_until


def frames_in(path):
    return sum(len(delivery.block) for recording in read_journal(path) for delivery in recording.deliveries)


@pytest.mark.endurance
def test_after_kills_at_random_moments_every_announced_event_is_in_the_journal(rig):
    chance, announced = random.Random(4), []
    for _ in range(endurance(4, 100)):
        device = rig.device()
        daemon = rig.run_port(device)
        device.send_clean_air()
        if chance.random() < 0.8:  # The other kills fall in the start-up.
            device.send_plumes(1)
            daemon.until_events("plume")
        for _ in range(chance.randrange(40)):
            device.send_plumes(1)
            time.sleep(chance.random() / 100 if daemon.records else chance.random() / 40)
        daemon.kill()
        device.unplug()
        announced += [event for event in daemon.events() if event.get("durable", True)]
        stored = {json.dumps(event) for event in read_events(rig.state)} if announced else set()
        assert all(json.dumps(event) in stored for event in announced)
    assert announced
    assert len({(event["id"], event["event"]) for event in announced}) == len(announced), "an id was given twice"
    assert not list(rig.state.glob("*damaged*"))


@pytest.mark.endurance
def test_of_corrupted_binary_frames_every_intact_one_is_scored_and_no_other(rig):
    chance, encoder = random.Random(1), WireEncoder([Field("CH4", "ppm")])
    count, stream, intact = endurance(20_000, 1_000_000), bytearray(), []
    for seq in range(count):
        stream += encoder.announcement_due()
        frame = bytearray(encoder.frame([1.9 + seq % 100 / 1000], seq / 10))
        if chance.random() < 0.05 and seq < count - 1:
            at = chance.randrange(len(frame) - 1)
            frame[at : at + 1] = chance.choice([b"", bytes([frame[at] ^ chance.randrange(1, 256)])])
        else:
            intact.append(seq)
        stream += frame
    device = rig.device()
    with (rig.folder / "records").open("w+") as output:
        daemon = rig.run_port(
            device, "--frames", len(intact), stream_format="binary", stdout=output, reads_stdout=False
        )
        device.send(stream)
        assert daemon.wait() == 0
        output.seek(0)
        frames = (record for record in map(json.loads, output) if record["type"] == "frame")
        scored = [(frame["seq"], frame["methane"]["ch4_ppm"]) for frame in frames]
    assert scored == [(seq, 1.9 + seq % 100 / 1000) for seq in intact]
    assert daemon.status().sources["analyser"].lost == count - len(intact)


@pytest.mark.parametrize("stream_format", ["csv", "binary"])
@pytest.mark.endurance
def test_an_endless_line_costs_bounded_memory_and_frames_follow_it(rig, stream_format):
    device = rig.device()
    daemon = rig.run_port(device, stream_format=stream_format)
    before_mib = daemon.until_status(lambda status: status.uptime_s).memory.peak_mib
    device.send(b"7" * endurance(16, 512) * 2**20)
    frame = WireEncoder([Field("CH4", "ppm")]).encode([CLEAN_PPM])
    device.send(frame if stream_format == "binary" else b"\n" + HEADER + device.rows(CLEAN_PPM))
    daemon.until_frames(1)
    daemon.stop()
    assert daemon.status().memory.peak_mib < before_mib + 5


def test_an_event_is_synced_before_it_is_printed(rig):
    device, trace = rig.device(), rig.folder / "trace"
    device.send(HEADER + device.rows(6.0))
    strace = [
        program("strace"),
        "-fy",
        "-s4200",
        "-o",
        trace,
        "--seccomp-bpf",
        "-etrace=pwrite64,write,fdatasync,fsync",
    ]
    daemon = rig.run_port(device, "--frames", 1, wrapper=strace)
    assert daemon.wait() == 0
    calls = trace.read_text().splitlines()

    def first(pattern, start=0):
        return next(number for number in range(start, len(calls)) if re.search(pattern, calls[number]))

    synced = first(r"sync\(\d+<.*-wal>", first(r"pwrite64\(\d+<.*-wal>.*plume_started"))
    assert synced < first(r" write\(1<.*plume_started")


def test_a_power_cut_keeps_older_frames_and_the_next_start_closes_its_plume(rig):
    device = rig.device()
    device.send(HEADER + device.rows(*[CLEAN_PPM] * 40, PLUME_PPM))
    first = rig.run_config("stale_after_s = 600")
    started = first.until_events("plume_started")
    first.until(lambda: frames_in(rig.state) == 41, "a batch to be written")
    roadwatch("snapshot", "--state", rig.state, "-o", rig.folder / "copy")
    first.kill()
    assert (frames_in(rig.folder / "copy"), list(read_events(rig.folder / "copy"))) == (41, [started])
    for _ in range(2):
        device.send_clean_air(1)
        assert rig.run_port(device, "--frames", 1).wait() == 0
    [_, closed] = read_events(rig.state)
    assert (closed["event"], closed["id"], closed["max_ch4_ppm"]) == ("plume", started["id"], PLUME_PPM)


@pytest.mark.parametrize("ruin", [lambda old: b"", lambda old: bytes(len(old))], ids=["emptied", "zeroed"])
def test_with_every_state_file_ruined_scoring_goes_on_and_ids_stay_unique(rig, ruin):
    device, ids = rig.device(), set()
    for _ in range(2):
        for file in filter(os.path.isfile, rig.state.rglob("*")):
            file.write_bytes(ruin(file.read_bytes()))
        device.send(HEADER + device.rows(6.0))
        daemon = rig.run_port(device, "--frames", 1)
        assert daemon.wait() == 0
        assert daemon.events("plume")[0] in read_events(rig.state)
        ids.add(daemon.events("plume")[0]["id"])
    assert len(ids) == 2
    assert len(daemon.events("journal_set_aside")) == len(list(rig.state.glob("*damaged*"))) == len(ruin(b"x"))


def test_on_a_full_disk_alarms_go_out_marked_and_are_stored_once_there_is_room(rig):
    device = rig.device()
    daemon = rig.run_config("stale_after_s = 600")
    daemon.until_status(lambda status: status.journal.size_mib)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    device.send_clean_air()
    device.send_plumes(2)
    assert daemon.until_events("plume", 2)["durable"] is False
    daemon.until_status(lambda status: status.journal.problem)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    daemon.until(lambda: len(list(read_events(rig.state))) == 4, "the events to be stored")
    assert len(daemon.frames()) == 58


def test_a_hung_disk_holds_up_neither_frames_nor_alarms(rig):
    device = rig.device()
    hang = "import time, edge.journal.store as store; store.JournalStore.write = lambda *_: time.sleep(600)"
    daemon = rig.run_port(device, prelude=hang)
    device.send_clean_air(60_000)
    device.send_plumes(1)
    assert daemon.until_events("plume")["durable"] is False
    assert len(daemon.frames()) == 60_009
    daemon.until_status(lambda status: status.journal.frames_dropped and "slow" in status.journal.problem)


def test_a_journal_that_another_program_has_locked_is_waited_for_and_not_set_aside(rig):
    device = rig.device()
    daemon = rig.run_config("stale_after_s = 600")
    daemon.until_status(lambda status: status.journal.size_mib)
    with closing(sqlite3.connect(rig.state / "journal.sqlite", timeout=60)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        device.send(HEADER + device.rows(6.0))
        assert daemon.until_events("plume_started")["durable"] is False
    daemon.until(lambda: list(read_events(rig.state)), "the event to be stored")
    assert not list(rig.state.glob("*damaged*"))


def test_a_blocked_stdout_and_stderr_cost_counted_frame_records_and_never_an_event(rig):
    device, (unread, stderr) = rig.device(), os.pipe()
    rig.callback(lambda: (os.close(unread), os.close(stderr)))
    os.set_blocking(stderr, False)
    with suppress(BlockingIOError):
        while os.write(stderr, b"x" * 4096):
            pass
    os.set_blocking(stderr, True)
    daemon = rig.run_config("stale_after_s = 600", reads_stdout=False, stderr=stderr)
    device.send_clean_air(20_000)
    device.send_plumes(3)
    status = daemon.until_status(lambda status: status.sources["analyser"].frames == 20_027)
    daemon.read_stdout()
    daemon.stop()
    assert status.stdout_dropped == 20_027 - len(daemon.frames()) > 0
    assert len(daemon.events("plume")) == 3
    assert frames_in(rig.state) + daemon.status().journal.frames_dropped == 20_027


def test_a_wall_clock_in_1970_that_steps_both_ways_changes_nothing(rig):
    device, clock = rig.device(), rig.folder / "clock"
    clock.mkdir()
    prelude = f"import os, time; time.time = lambda: os.stat({str(clock)!r}).st_mtime"
    os.utime(clock, (0, 0))
    daemon = rig.run_config("stale_after_s = 600", prelude=prelude)
    device.send(b"CH4 (ppm),rpm\n" + b"1.95,800\n" * 40 + b"6.0,800\n")
    daemon.until_events("plume_started")
    for wall_s in (2e9, 1e9):
        os.utime(clock, (wall_s, wall_s))
        daemon.until_status(lambda status, wall_s=wall_s: status.gateway_time == wall_s)
    assert [event["event"] for event in daemon.events() if event["event"] != "clock_set"] == ["plume_started"]
    assert daemon.events("clock_set")[0]["error_s"] == pytest.approx(2e9, abs=100)
    device.send(b"1.95,800\n")
    daemon.until_frames(42)


def test_the_watchdog_is_fed_through_a_flood_and_not_through_a_hang(rig):
    device, address, hang = rig.device(), f"roadwatch-test-{os.urandom(8).hex()}", rig.folder / "hang"
    manager = rig.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind("\0" + address)
    manager.setblocking(False)
    heard = []

    def pings():
        with suppress(BlockingIOError):
            while True:
                heard.append(manager.recv(64))
        return heard.count(b"WATCHDOG=1")

    prelude = (
        "import os, time; from edge.scoring.pipeline import Pipeline; score = Pipeline.score\n"
        f"def hanging(*arguments):\n if os.path.exists({str(hang)!r}): os.unlink({str(hang)!r}); time.sleep(600)\n"
        " return score(*arguments)\nPipeline.score = hanging"
    )
    env = os.environ | {"NOTIFY_SOCKET": "@" + address}
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        daemon = rig.run_port(device, prelude=prelude, env=env, stdout=nowhere, reads_stdout=False)
    daemon.until(lambda: pings() and b"READY=1" in heard, "readiness")
    enough, deadline_s = pings() + 2, time.monotonic() + 90
    while pings() < enough:
        assert time.monotonic() < deadline_s, "the flood starved the watchdog"
        device.send_clean_air(5000)
    hang.touch()
    keep_sending(lambda: device.send_clean_air(1), lambda: not hang.exists(), "the hang")
    before = pings()
    until_s = time.monotonic() + 2.2  # Two ticks, in which nothing must come.
    wait_until(lambda: time.monotonic() > until_s, "two ticks")
    assert pings() == before
