"""The CPU time and memory of each command, on a small and a large input.

ROADWATCH_DATA=data python -m tests.benchmarks.commands [WORD]...

With words, only the rows whose label holds one are measured. Times include Python's start.
"""

import gzip
import itertools
import json
import re
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import can
import lightgbm
import numpy as np
import openpyxl
import pandas as pd

from firmware_bridge.channels import POSITION
from firmware_bridge.emulator.writers import make_writer
from tests.benchmarks.markdown import markdown_table
from tests.benchmarks.speed.contenders import ENVIRONMENT, OURS
from tests.support import program, public_data, roadwatch

ROWS = 1000, 100_000
_MIDNIGHT_S = 1_623_715_200
_HEADINGS = "time", "latitude", "longitude", "CH4 (ppm)"


def drive(rows):
    """A row a second of time, latitude, longitude and CH4, with a plume every ten minutes."""
    second = np.arange(rows)
    ppm = 2 + np.random.default_rng(0).normal(0, 0.004, rows) + 3 * np.exp(-(((second % 600 - 300) / 3) ** 2))
    place = 41.25 + 0.02 * np.sin(second / 300), -97.75 + 0.02 * np.cos(second / 310)
    return np.column_stack([_MIDNIGHT_S + second, *place, ppm]).round(6).tolist()


def _moment(time_s):
    return datetime.fromtimestamp(time_s, UTC).replace(tzinfo=None)


def _text(head, line, tail=""):
    def write(path, rows):
        text = (head + "".join(line(*row) + "\n" for row in drive(rows)) + tail).encode()
        path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)

    return write


def _workbook(path, rows):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(_HEADINGS)
    for time_s, *values in drive(rows):
        sheet.append([_moment(time_s), *values])
    book.save(path)


def _parquet(path, rows):
    pd.DataFrame(drive(rows), columns=_HEADINGS).to_parquet(path)


def _nmea(path, rows):
    writer = make_writer("nmea", POSITION, timed=True, stream_id=0)
    path.write_bytes(b"".join(writer.frame([lat, lon, 1, 8], time_s) for time_s, lat, lon, _ in drive(rows)))


def _bus(path, rows):
    """Ten CAN frames for each row of the other files, from the real diesel."""
    frames = re.findall(
        r"(\w+)#(\w*)", gzip.decompress(public_data("j1939/diesel_at_idle.log.gz").read_bytes()).decode()
    )
    with can.Logger(path) as log:
        for number, (can_id, data) in zip(range(10 * rows), itertools.cycle(frames)):
            log(can.Message(_MIDNIGHT_S + number / 350, int(can_id, 16), data=bytes.fromhex(data), channel="can0"))


_CSV = _text(",".join(_HEADINGS) + "\n", lambda t, lat, lon, ppm: f"{_moment(t).isoformat()}Z,{lat},{lon},{ppm}")
_ICARTT_HEAD = (
    "18, 1001\nName\nInstitute\nA van\nSURVEY\n1, 1\n2021, 06, 15, 2021, 07, 01\n1\nTime_Start, seconds\n3\n1, 1, 1\n"
    "-9999, -9999, -9999\nLatitude, degrees\nLongitude, degrees\nCH4, ppmv\n0\n1\n"
    "Time_Start, Latitude, Longitude, CH4\n"
)
WRITERS = {
    "drive.csv": _CSV,
    "drive.csv.gz": _CSV,
    "drive.xlsx": _workbook,
    "drive.parquet": _parquet,
    "toa5.dat": _text(
        '"TOA5","Van"\n"TIMESTAMP","Latitude","Longitude","CH4"\n"TS","degrees","degrees","ppm"\n"","Smp","Smp","Avg"\n',
        lambda t, lat, lon, ppm: f'"{_moment(t)}",{lat},{lon},{ppm}',
    ),
    "drive.ict": _text(_ICARTT_HEAD, lambda t, lat, lon, ppm: f"{t - _MIDNIGHT_S:.0f}, {lat}, {lon}, {ppm}"),
    "drive.jsonl": _text("", lambda *row: json.dumps(dict(zip(("time", "lat", "lon", "ch4_ppm"), row, strict=True)))),
    "pairs.txt": _text("", lambda _, lat, lon, ppm: f"CH4:{ppm},lat:{lat},lon:{lon}"),
    "sparse.csv": _text(
        ",".join(_HEADINGS) + "\n", lambda t, lat, lon, ppm: f"{t},,,{ppm}" if t % 2 else f"{t},{lat},{lon},"
    ),
    "gas.csv": _text("time,CH4 (ppm)\n", lambda t, _lat, _lon, ppm: f"{t + 0.4},{ppm}"),
    "track.gpx": _text(
        '<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>\n',
        lambda t, lat, lon, _: f'<trkpt lat="{lat}" lon="{lon}"><time>{_moment(t).isoformat()}Z</time></trkpt>',
        "</trkseg></trk></gpx>\n",
    ),
    "track.nmea": _nmea,
    "bus.log": _bus,
    "bus.asc": _bus,
    "bus.blf": _bus,
}


class Inputs:
    """Makes each file when it is first wanted."""

    def __init__(self, folder, *, is_large):
        self.folder, self._rows, self.copies = folder, ROWS[is_large], 10 if is_large else 1

    def __getitem__(self, name):
        if not (path := self.folder / name).exists():
            WRITERS[name](path, self._rows)
        return path

    def repeated(self, name):
        """A public table, or ten times its rows."""
        header, *rows = public_data(name).read_text().splitlines(keepends=True)
        (path := self.folder / name.replace("/", "-")).write_text(header + "".join(rows) * self.copies)
        return path

    def survey(self):
        """The public survey, or ten of it, each a month after the last."""
        for copy, log in itertools.product(range(self.copies), public_data("methane_survey").glob("*.dat")):
            later = re.sub(rb"\b1[45]\d{8}(?=\.)", partial(_months_on, copy), log.read_bytes())
            (self.folder / f"{copy}-{log.name}").write_bytes(later)
        return sorted(self.folder.glob("*-CFADS*"))

    def engine_bundle(self):
        if not (bundle := self.folder.parent / "engine.bundle").exists():
            roadwatch("train", "sensors", public_data("engine/train.csv"), "-o", self.folder / "engine")
            roadwatch("export", self.folder / "engine", "-o", bundle)
        return bundle

    def lightgbm_model(self):
        table = np.genfromtxt(public_data("aps/train.csv"), str, delimiter=",", skip_header=1)
        rows = lightgbm.Dataset(np.char.replace(table[:, 1:], "na", "nan").astype(float), table[:, 0] == "pos")
        lightgbm.train({"objective": "binary", "verbose": -1}, rows).save_model(path := self.folder / "lightgbm.txt")
        return path


def _months_on(months, epoch):
    return b"%d" % (int(epoch[0]) + months * 30 * 86_400)


def _score(name):
    return lambda files: ("score", files[name])


def _with_track(name):
    return lambda files: ("score", files["gas.csv"], "--track", files[name])


COMMANDS = {
    "`score`, CSV": _score("drive.csv"),
    "`score`, gzipped CSV": _score("drive.csv.gz"),
    "`score`, Excel": _score("drive.xlsx"),
    "`score`, Parquet": _score("drive.parquet"),
    "`score` into CSV": lambda files: ("score", files["drive.csv"], "-o", "records.csv"),
    "`score`, TOA5": _score("toa5.dat"),
    "`score`, ICARTT": _score("drive.ict"),
    "`score`, JSON Lines": _score("drive.jsonl"),
    "`score`, name and value pairs": _score("pairs.txt"),
    "`score`, joining sparse rows": _score("sparse.csv"),
    "`score`, joining a GPX track": _with_track("track.gpx"),
    "`score`, joining an NMEA track": _with_track("track.nmea"),
    "`score`, CAN from candump": _score("bus.log"),
    "`score`, CAN from ASC": _score("bus.asc"),
    "`score`, CAN from BLF": _score("bus.blf"),
    "`convert`, CSV": lambda files: ("convert", files["drive.csv"], "-o", "clean.csv"),
    "`convert` into Parquet": lambda files: ("convert", files["drive.csv"], "-o", "clean.parquet"),
    "`convert`, CAN from candump": lambda files: ("convert", files["bus.log"], "-o", "clean.csv"),
    "`map`, the public survey": lambda files: ("map", *files.survey(), "-o", "map.html"),
    "`compare`, the engine's test log": lambda files: (
        ("compare", files.engine_bundle(), files.engine_bundle(), files.repeated("engine/test.csv"))
    ),
    "`import aps`, LightGBM on the APS table": lambda files: (
        ("import", "aps", files.lightgbm_model(), "--table", files.repeated("aps/train.csv"), "-o", "imported")
    ),
}


def cost(folder, arguments):
    """GNU time stands between, since a child's peak starts from the size of the process that made it."""
    command = [program("time"), "-f", "%U %S %M", OURS, *arguments]
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, cwd=folder, env=ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    user_s, system_s, peak_kib = map(float, done.stderr.splitlines()[-1].split())
    return f"{user_s + system_s:.2f} s, {peak_kib / 1024:.0f} MiB"


def results(words):
    with tempfile.TemporaryDirectory() as folder:
        sizes = [Inputs(Path(tempfile.mkdtemp(dir=folder)), is_large=is_large) for is_large in (False, True)]
        rows = [
            [label, *(cost(files.folder, arguments(files)) for files in sizes)]
            for label, arguments in COMMANDS.items()
            if not words or any(word in label for word in words)
        ]
    return markdown_table(["CPU and peak memory", "Small", "Large"], rows)


if __name__ == "__main__":
    print(results(sys.argv[1:]))
