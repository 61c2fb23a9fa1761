"""Made-up drives, as columns by name."""

import csv
from itertools import pairwise

import numpy as np

from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.facts import SourceFacts
from edge.scoring.pipeline import Pipeline
from firmware_bridge.channels import channel_of
from firmware_bridge.frames import ArrayCells, Block, Layout
from firmware_bridge.places import METRES_PER_DEGREE
from training.methane.survey import PAPER_ENVIRONMENT

START_S = 1_700_000_000.0
CLEAN_PPM = 2.0
LAT, LON = 40.0, -105.0


def north_of_start(metres):
    return LAT + np.asarray(metres) / METRES_PER_DEGREE


def northward(rows=100, speed=10.0, period_s=1.0, peaks=None):
    """Clean air at a steady speed, but for CH4 at the rows of `peaks`."""
    elapsed_s = np.arange(rows) * period_s
    ch4 = np.full(rows, CLEAN_PPM)
    for row, ppm in (peaks or {}).items():
        ch4[row] = ppm
    position = {"lat": north_of_start(elapsed_s * speed), "lon": np.full(rows, LON), "speed": np.full(rows, speed)}
    return {"time": START_S + elapsed_s, "CH4": ch4, **position}


def noisy(rows):
    drive = northward(rows)
    drive["CH4"] += np.random.default_rng(0).normal(0, 0.003, rows)
    return drive


def survey_days(days=3, rows_a_day=200, clean_ppm=1.95, seed=0):
    """All of the paper's columns. They share three slow causes, one of which moves CH4 too."""
    rng = np.random.default_rng(seed)
    rows = np.arange(days * rows_a_day)
    causes = np.sin(rows[:, None] / [17, 41, 97])
    drive = northward(len(rows))
    drive["time"] += rows // rows_a_day * 86_400
    drive["CH4"] = clean_ppm + 0.04 * causes[:, 0] + rng.normal(0, 0.001, len(rows))
    drive["speed"] += causes[:, 1]
    for index, channel in enumerate(PAPER_ENVIRONMENT):
        if not channel.unit:
            drive[channel.name] = 45 + 0.01 * (causes[:, index % 3] + rng.normal(0, 0.1, len(rows)))
    return drive


def as_block(drive):
    columns = {name: values for name, values in drive.items() if name != "time"}
    layout = Layout("csv", tuple(map(channel_of, columns)))
    values = np.column_stack(list(columns.values())).astype(float)
    return Block(layout, range(len(values)), drive["time"].tolist(), ArrayCells(values))


def scored(drive, bundle=NO_BUNDLE, cuts=(), **facts):
    """The methane verdicts, and the events."""
    pipeline, block = Pipeline(bundle, SourceFacts(**facts)), as_block(drive)
    parts = [pipeline.score("van", block[start:stop]) for start, stop in pairwise(sorted({0, *cuts, len(block)}))]
    events = [event for part in parts for event in part.events] + pipeline.close()
    return [verdict for part in parts for verdict in part.verdicts["methane"]], events


def plumes_of(drive, **facts):
    return [event for event in scored(drive, **facts)[1] if event.event == "plume"]


def write_log(path, drive):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(drive), *zip(*(column.tolist() for column in drive.values()), strict=True)])
    return path


def with_tracers(drive, ethane_percent=0.0, ch4_ppb_a_ppm_co2=np.inf, noise_ppb=0.3, lag_rows=0, seed=0):
    """Noisy ethane and CO2, which rise with CH4 in these proportions."""
    rise_ppm = np.roll(drive["CH4"] - CLEAN_PPM, lag_rows)
    noise = np.random.default_rng(seed).normal(size=(2, len(rise_ppm)))
    return drive | {
        "C2H6 (ppb)": 2 + 10 * ethane_percent * rise_ppm + noise_ppb * noise[0],
        "CO2 (ppm)": 420 + 1000 * rise_ppm / ch4_ppb_a_ppm_co2 + noise[1],
    }


def faulty(ch4_ppm, offset_ppm=1.55, share=0.09, seed=0):
    """The readings of an analyser that rests too high, and drops to about 1.6 ppm for 1 to 30 frames at a time."""
    rng, readings = np.random.default_rng(seed), ch4_ppm + offset_ppm
    for start in np.flatnonzero(rng.random(len(readings)) < -np.log(1 - share) / 15.5):
        dropped = readings[start : start + rng.integers(1, 31)]
        dropped[:] = rng.normal(1.6, 0.05, len(dropped))
    return readings
