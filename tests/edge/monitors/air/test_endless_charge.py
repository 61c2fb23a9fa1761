"""Real leaks of a train's air unit, and many simulated hours of sound trucks."""

import random

import numpy as np
import pytest

from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.pipeline import Pipeline
from firmware_bridge.frames import ArrayCells, Block, Channel, Layout
from firmware_bridge.logs import Log
from tests.support import endurance, public_data

START_S = 1_700_000_000
CHANNELS = Channel("air_circuit_1", "kPa"), Channel("engine_speed", "rpm"), Channel("vehicle_speed", "km/h")


def fault_events(rows, period_s):
    """Each fault's event and rule, with its minute."""
    rows = np.array(rows, dtype=float)
    times_s = (START_S + period_s * np.arange(len(rows))).tolist()
    block = Block(Layout("csv", CHANNELS[: rows.shape[1]]), range(len(rows)), times_s, ArrayCells(rows))
    events = Pipeline(NO_BUNDLE).score("air", block).events
    return [(each.event, each.rule, (each.time - START_S) / 60) for each in events if each.event.startswith("fault")]


def healthy_train(hours, phase_s):
    """From 810 to 1,015 kPa every 21 minutes, charging for 11% of the time."""
    return np.interp((np.arange(0, 3600 * hours, 10) + phase_s) % 1260, [0, 140, 1260], [810, 1015, 810])


def leak_events(name, hours, phase_s, step_kpa):
    leak = np.concatenate([block.cells.numbers((0,))[:, 0] for block in Log(public_data(f"air_leaks/{name}.csv"))])
    kpa = np.round(np.concatenate([healthy_train(hours, phase_s), leak]) / step_kpa) * step_kpa
    rows = kpa[:, None] if step_kpa < 1 else np.column_stack([kpa, np.full((len(kpa), 2), [1200, 40])])
    return [(event, rule, minute - 60 * hours) for event, rule, minute in fault_events(rows, 10)]


@pytest.mark.parametrize("name", ["april_18", "july_15"])
@pytest.mark.parametrize(("hours", "within_minutes"), [(10, 60), (0, 120)])
@pytest.mark.parametrize(("phase_s", "step_kpa"), [(0, 0.1), (300, 8), (620, 8), (900, 0.1)])
def test_a_real_leak_is_raised_from_pressure_alone_and_stays_open_until_it_is_mended(
    name, hours, within_minutes, phase_s, step_kpa
):
    (raised, rule, minute), *later = leak_events(name, hours, phase_s, step_kpa)
    assert (raised, rule, 0 < minute < within_minutes) == ("fault_raised", "endless_charge", True)
    assert [(event, minute > 260) for event, _, minute in later] == [("fault_cleared", True)] * (name == "july_15")


def sound_truck(kind, hours, rng):
    """A row a second. The compressor slows with the engine and as the tanks fill, and the sun warms them."""
    leak, stops_an_hour, doors_kpa = {
        "tight": (0.02, 0.5, 0),
        "town bus": (0.8, 45, 22),
        "lorry": (0.5, 15, 0),
        "moving cut-out": (rng.choice([0.05, 0.4]), rng.choice([1, 12]), 0),
    }[kind]
    kpa, cut_out, is_charging, standing_s, rows = 800.0, rng.choice([860, 1000, 1200]), False, 0, []
    rate, top = rng.uniform(3, 7), cut_out
    for second in range(3600 * hours):
        if not standing_s and rng.random() < stops_an_hour / 3600:
            standing_s, kpa = rng.randint(10, 90), kpa * rng.uniform(0.96, 0.99) - doors_kpa
        standing_s = max(standing_s - 1, 0)
        rpm = 600 if standing_s else 1300
        if kind == "moving cut-out" and rng.random() < 1 / 900:  # An electronic dryer charges on the overrun.
            top, is_charging = cut_out + rng.choice([-120, -60, 0, 50]), is_charging or rng.random() < 0.3
        is_charging = kpa < (top if is_charging else cut_out - 170)
        kpa += is_charging * rate * rpm / 1200 * (1.3 - 0.5 * kpa / cut_out) - leak * 6.9 / 60
        warmth = 1 + 0.015 * np.sin(second / 2000)
        rows.append((round((kpa * warmth + rng.gauss(0, 2)) / 8) * 8, rpm, 0 if standing_s else 70))
    return rows


@pytest.mark.endurance
@pytest.mark.parametrize("kind", ["tight", "town bus", "lorry", "moving cut-out"])
@pytest.mark.parametrize("seed", range(endurance(1, 7)))
def test_twenty_hours_of_a_sound_truck_raise_no_fault(kind, seed):
    assert fault_events(sound_truck(kind, 20, random.Random(100 + seed)), 1) == []
