"""The sensor model on a pump's real faults, by SKAB's method: `python -m tests.benchmarks.papers.pump_faults DATA`."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from edge.recordings.recording import LogOptions
from firmware_bridge.frames import Channel
from tests.benchmarks.markdown import markdown_table
from tests.training.sensors.plant import trained
from training.sensors.logs import read_sensors
from training.sensors.trials import run

TRAINING_ROWS = 400


def halves(data):
    files = sorted((data / "pump_faults").glob("*.csv"))
    return {"Tuned on": files[::2], "Kept apart": files[1::2]}


def judged(path):
    """A model of the file's first rows judges the others. Returns its answers, and which rows are faulty."""
    header, *rows = path.read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        (first := Path(folder, "first.csv")).write_text("".join([header, *rows[:TRAINING_ROWS]]))
        (later := Path(folder, "later.csv")).write_text("".join([header, *rows[TRAINING_ROWS:]]))
        model = trained(read_sensors([first], LogOptions(), None))
        table = read_sensors([later], LogOptions(), [*model.spec.channels, Channel("anomaly")])
    return run(model, table.columns(range(len(model.spec.channels)))), table.values[:, -1] == 1


def scores(answers):
    """F1 and the share of false alarms, with the counts pooled."""
    alarmed = np.concatenate([answer.fault == 1 for answer, _ in answers])
    faulty = np.concatenate([faulty for _, faulty in answers])
    return 2 * (alarmed & faulty).sum() / (alarmed.sum() + faulty.sum()), alarmed[~faulty].mean()


def results(data: Path) -> str:
    parts = {name: list(map(judged, files)) for name, files in halves(data).items()}
    parts["Both"] = [answer for answers in parts.values() for answer in answers]
    rows = []
    for name, answers in parts.items():
        f1, false_alarms = scores(answers)
        causes = Counter(fault.cause for answer, _ in answers for fault in answer.faults)
        blamed = [causes[cause] for cause in ("machine", "sensor or machine", "sensor")]
        rows.append([name, len(answers), f"{f1:.2f}", f"{false_alarms:.0%}", *blamed])
    return markdown_table(["Files", "", "F1", "False alarms", "Faults: the machine", "Either", "A sensor"], rows)


if __name__ == "__main__":
    print(results(Path(sys.argv[1])))
