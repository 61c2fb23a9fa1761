"""A van whose power is cut at every stop still proves its release, learns its baseline and counts its trips."""

import random

from edge.journal.database import reading
from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.pipeline import Pipeline
from edge.system.state import StateFolder
from edge.update.status import read_status
from firmware_bridge.emulator.truck import Truck, driving, parked
from firmware_bridge.formats.registry import make_decoder
from tests.support import roadwatch


def test_a_run_too_short_for_a_tenth_of_probation_or_a_stretch_of_baseline_adds_to_both(rig, demo_folder):
    def saved():
        return read_status(StateFolder(rig.state)).trials[0].frames

    def state_bytes():
        with reading(rig.state) as journal:
            return journal.execute("SELECT total(length(data)) FROM states WHERE monitor = 'sensors'").fetchone()[0]

    header, *rows = (demo_folder / "logs/engine.csv").read_bytes().splitlines(keepends=True)
    roadwatch("export", demo_folder / "models/sensors", "-o", rig.folder / "a.bundle")
    roadwatch("install", rig.folder / "a.bundle", "--state", rig.state)
    device, learnt = rig.device(), 300  # A state with no samples is smaller.
    for run in (1, 2):
        daemon = rig.run_port(device)
        device.send(header + b"".join(rows[45 * run : 45 * run + 45]))
        daemon.until(lambda run=run, learnt=learnt: saved() > 35 * run and state_bytes() > learnt, "the progress")
        daemon.kill()
        learnt = state_bytes()


def test_short_legs_add_up_to_trips():
    rng, pipeline = random.Random(0), Pipeline(NO_BUNDLE)
    legs = [action for _ in range(10) for action in (*driving(240, rng), *parked(90))]
    blocks = make_decoder("candump").read_file([b"".join(Truck().frames(legs))])
    trips = [e for block in blocks for e in pipeline.score("van", block).events if e.event == "trip_ended"]
    assert [round(trip.counters["trip_minutes"]) for trip in trips] == [8] * 5
