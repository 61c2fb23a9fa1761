"""Made-up surveys of one straight street, on which every place is so many metres north of its start."""

from itertools import pairwise

import numpy as np

from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.recording import LogOptions
from edge.scoring.facts import SourceFacts
from export.survey.findings import findings_of
from export.survey.survey import gather
from firmware_bridge.places import METRES_PER_DEGREE
from tests.edge.monitors.methane.drives import CLEAN_PPM, LAT, LON, START_S, north_of_start, write_log

PLUME_SD_M = 8.0
LENGTH_M = 1000


def street(*passes, turns_m=(0, LENGTH_M), speed=10.0, period_s=1.0, start_s=START_S, lag_s=0.0):
    """Up and down, a leg for each of `passes`, which give the ppm that CH4 rises by at each place."""
    legs = pairwise(turns_m[leg % 2] for leg in range(len(passes) + 1))
    along = [np.arange(start, end, np.sign(end - start) * speed * period_s) for start, end in legs]
    rises = [
        sum((ppm * np.exp(-0.5 * ((metres - at_m) / PLUME_SD_M) ** 2) for at_m, ppm in plumes.items()), 0 * metres)
        for metres, plumes in zip(along, passes, strict=True)
    ]
    metres = np.concatenate(along)
    return {
        "time": start_s + period_s * np.arange(len(metres)),
        "CH4": CLEAN_PPM + np.roll(np.concatenate(rises), round(lag_s / period_s)),
        "lat": north_of_start(metres),
        "lon": np.full(len(metres), LON),
        "speed": np.full(len(metres), speed),
    }


def with_stop(drive, row, seconds, rise_ppm=0.0):
    """The vehicle stands at a row, and gas drifts by in the middle of that time."""
    drive = {name: np.insert(column, row, np.full(seconds, column[row])) for name, column in drive.items()}
    drive["speed"][row : row + seconds] = 0.0
    drive["CH4"][row + seconds // 2] += rise_ppm
    return drive | {"time": drive["time"][0] + np.arange(len(drive["time"]))}


def metres_of(row):
    return round((row.lat - LAT) * METRES_PER_DEGREE)


def surveyed(folder, *drives, previous=None, roads=None, name="log", **facts):
    logs = [write_log(folder / f"{name}{index}.csv", drive) for index, drive in enumerate(drives)]
    return findings_of(gather(logs, NO_BUNDLE, LogOptions(facts=SourceFacts(**facts))), previous, roads)
