"""`map` on a faulty analyser and on three million rows: `python -m tests.benchmarks.survey DATA`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from firmware_bridge.places import distance_m
from tests.benchmarks.markdown import markdown_table
from tests.benchmarks.papers.releases import apart, mapped
from tests.edge.monitors.methane.drives import faulty, write_log
from tests.support import ROADWATCH

COLUMNS = ("EPOCH_TIME", "CH4", "GPS_ABS_LAT", "GPS_ABS_LONG", "GPS_FIT", "CAR_SPEED", "INST_STATUS")
LARGE_FROM_L_PER_MIN = 10
SEEDS, COPIES = 20, 96


def survey_columns(folder):
    """The whole lines of the public survey, in order."""
    rows = []
    for log in sorted(folder.glob("*.dat")):
        header, *lines = map(str.split, log.read_text().splitlines())
        rows += [[line[header.index(name)] for name in COLUMNS] for line in lines if len(line) == len(header)]
    return dict(zip(COLUMNS, np.array(rows, float).T, strict=True))


def with_faulty_analyser(columns, folder, seed):
    """It also reads true for a few minutes, as the real one did."""
    ch4_ppm = faulty(columns["CH4"], seed=seed)
    start = np.random.default_rng(seed).integers(len(ch4_ppm) - 600)
    ch4_ppm[start : start + 600] = columns["CH4"][start : start + 600]
    return mapped([write_log(folder / "faulty.csv", columns | {"CH4": ch4_ppm})], inlet_delay_s=4)


def large_leak_errors(clean, other):
    """For each leak that is large in either list, the factor between its two sizes. It is infinite if one lacks it."""

    def error(row, others):
        near = [
            one for one in others.rows if distance_m(row.lat, row.lon, one.lat, one.lon) < 60 and one.emission_l_per_min
        ]
        return apart(row.emission_l_per_min, near[0].emission_l_per_min) if near else np.inf

    pairs = (clean, other), (other, clean)
    return [
        error(row, two)
        for one, two in pairs
        for row in one.rows
        if (row.emission_l_per_min or 0) >= LARGE_FROM_L_PER_MIN
    ]


def _faulty_table(columns, folder):
    clean, rows = mapped([write_log(folder / "clean.csv", columns)], inlet_delay_s=4), []
    for seed in range(SEEDS):
        findings = with_faulty_analyser(columns, folder, seed)
        named = sum("faulty" in " ".join(trace.doubts) for trace in findings.survey.drives)
        errors = ", ".join(f"×{error:.2f}" for error in large_leak_errors(clean, findings))
        rows.append(
            (
                str(seed),
                f"{named} of {len(findings.survey.drives)}",
                errors,
                f"{findings.totals.emission_l_per_min.best:g}",
            )
        )
    headings = "Seed", "Drives named faulty", "Large leaks", f"L/min (clean: {clean.totals.emission_l_per_min.best:g})"
    return markdown_table(headings, rows)


def _memory_table(columns, folder, roads):
    """Each copy of the survey is a fortnight later and 300 m farther north, so that it is new road."""
    (logs := folder / "logs").mkdir()
    for copy in range(COPIES):
        lat = np.where(columns["GPS_ABS_LAT"], columns["GPS_ABS_LAT"] + 0.0027 * copy, 0)
        moved = {"EPOCH_TIME": columns["EPOCH_TIME"] + 14 * 86_400 * copy, "GPS_ABS_LAT": lat}
        write_log(logs / f"{copy:03}.csv", columns | moved)
    rows = []
    for suffix in ("html", "geojson", "gpkg"):
        command = [*ROADWATCH, "map", logs, "--inlet-delay", "4", "--roads", roads, "-o", folder / f"map.{suffix}"]
        started_s = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        size_mib = (folder / f"map.{suffix}").stat().st_size / 2**20
        rows.append(
            (
                suffix,
                f"{time.monotonic() - started_s:.0f} s",
                f"{usage.ru_maxrss / 1024:.0f} MiB",
                f"{size_mib:.0f} MiB",
            )
        )
    return markdown_table((f"{COPIES * len(columns['CH4']):,} rows", "Time", "Memory", "File"), rows)


if __name__ == "__main__":
    data = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        survey = survey_columns(data / "methane_survey")
        print(_faulty_table(survey, Path(scratch)), end="\n\n", flush=True)
        print(_memory_table(survey, Path(scratch), data / "roads/birmingham_points.shp"))
