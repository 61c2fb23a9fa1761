"""The sensor model's results on the public data: `python -m tests.benchmarks.papers.sensors DATA`."""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge.recordings.recording import LogOptions
from tests.benchmarks.markdown import markdown_table
from tests.benchmarks.papers import pump_faults, sensor_fleet
from tests.training.sensors.plant import exported
from training.sensors.fit import fit_default, fit_linear, fit_paper
from training.sensors.history import judged_rows, prepare
from training.sensors.logs import read_sensors
from training.sensors.partial import Intervals, incidence_matrix
from training.sensors.trials import FAULTS, LARGE_BIAS, WINDOW_ROWS, TrialFault, inject, run

ROWS_BETWEEN_FAULTS = {"air_quality": 400, "engine": 2000}
TENNESSEE_FIRST_FAULTY_ROW = 160
ANALYSER_BIAS_C = 0.1


def read(paths, channels=None):
    return read_sensors(paths, LogOptions(), channels)


def history_of(training, calibration):
    table = read(training)
    return prepare(table, read(calibration, table.channels) if calibration else None)


def history_in(folder):
    return history_of([folder / "train.csv"], [folder / "calibrate.csv"])


def methods(history):
    return {
        "paper": exported(fit_paper(history, 0, Intervals())),
        "linear": fit_linear(history, 0).calibrate().load(),
        "**default**": exported(fit_default(history, 0)),
    }


def fault_starts(table, rows_between):
    return range(WINDOW_ROWS, len(table) - WINDOW_ROWS + 1, rows_between)


def injected_faults(data):
    rows, notes = [], []
    for name, rows_between in ROWS_BETWEEN_FAULTS.items():
        history = history_in(data / name)
        test = read([data / name / "test.csv"], history.training.channels)
        models = methods(history)
        as_one = history_of([data / name / "train.csv", data / name / "calibrate.csv"], [])
        models["default, no `--calibrate`"] = exported(fit_default(as_one, 0))
        for method, model in models.items():
            healthy, trials = run(model, test), inject(model, test, fault_starts(test, rows_between))
            shares = [trials.isolation(LARGE_BIAS), *map(trials.detection, FAULTS[1:])]
            rows.append(
                [
                    name.replace("_", " "),
                    method,
                    f"{healthy.alarm_rate():.1%}",
                    healthy.faults_raised,
                    f"{trials.detection(LARGE_BIAS):.1%}",
                    *(f"{share.value:.1%}" for share in shares),
                ]
            )
        if name == "engine":
            notes.append(f"The engine's test file holds {len(test) * history.period_s / 3600:.1f} hours of driving.")
        else:
            with_gaps = run(models["**default**"], read([data / name / "test_with_gaps.csv"], test.channels))
            notes.append(f"On `test_with_gaps.csv`, the default's false alarms are {with_gaps.alarm_rate():.1%}.")
    headings = ["Data", "Method", "False alarms", "False faults", "25% bias", "Isolated"]
    return markdown_table([*headings, *(fault.label for fault in FAULTS[1:])], rows) + "\n\n" + "\n".join(notes)


def tennessee_eastman(data):
    folder = data / "tennessee_eastman"
    history = history_in(folder)
    tables = [read([path], history.training.channels) for path in sorted(folder.glob("fault_*.csv"))]
    rows = []
    for method, model in methods(history).items():
        alarms = np.array([run(model, table).q > model.spec.q_limit for table in tables])
        healthy, faulty = np.hsplit(alarms, [TENNESSEE_FIRST_FAULTY_ROW])
        rows.append([method, f"{healthy.mean():.1%}", f"{faulty.mean():.1%}"])
    return markdown_table(["Tennessee Eastman, by `q > q_limit`", "False alarms", "Mean detection of 21 faults"], rows)


def analyser_health(data):
    def days(*numbers):
        return sorted(path for day in numbers for path in (data / "methane_survey").glob(f"*-201703{day}-*.dat"))

    rows = []
    for label, history in {
        "14-16 March, calibrated on 17-22": history_of(days(14, 15, 16), days(17, 21, 22)),
        "14-22 March": history_of(days(14, 15, 16, 17, 21, 22), []),
    }.items():
        model = exported(fit_default(history, 0))
        test = read(days(23, 24, 25), model.spec.channels)
        healthy = run(model, test)
        etalon = model.spec.sensors.index("EtalonTemp")
        biased = run(model, replace(test, values=test.values + ANALYSER_BIAS_C * np.eye(4)[etalon]))
        settled = test.rows(judged_rows(test, history.period_s, history.settling))
        step = TrialFault("step", "bias", ANALYSER_BIAS_C / model.spec.profiles[etalon].sd)
        steps = inject(model, settled, fault_starts(settled, 2 * WINDOW_ROWS), faults=[step])
        rows.append(
            [
                label,
                f"{history.settling.seconds:.0f} s",
                f"{len(settled):,} of {len(test):,}",
                f"{healthy.alarm_rate():.1%}",
                f"{biased.alarm_rate():.1%}",
                f"{steps.detection_by_sensor()[etalon, 0]:.1%}",
            ]
        )
    headings = ["Analyser, trained on", "Settling", "Settled frames, 23-25 March", "False alarms"]
    return markdown_table([*headings, "0.1 °C etalon bias, lasting", "The same, first 200 frames"], rows)


def papers_experiment(data):
    """A bias of 25% of its range on variable 9 of 18, in rows 400 to 600."""
    history = history_in(data / "air_quality")
    test = read([data / "air_quality" / "test.csv"], history.training.channels).rows(slice(1000))
    variable, faulty = 8, slice(400, 600)
    test.values[faulty, variable] += 0.25 * np.ptp(history.training.values[:, variable])
    rows = [["as published", "", "", f"`{''.join(f'{seen:.0f}' for seen in incidence_matrix(18)[:, 8])}`", 9]]
    for form in ("centre-radius", "bounds"):
        model = exported(fit_paper(history, 0, Intervals(form)))
        alarms = [verdict for verdict in test.scored_by(model)[0][faulty] if verdict.fault]
        digits = np.array([list(map(int, verdict.signature)) for verdict in alarms])
        signature = "".join("1" if share > 0.5 else "0" for share in digits.mean(axis=0))
        [(blamed, _)] = Counter(verdict.sensor for verdict in alarms).most_common(1)
        number = model.spec.sensors.index(blamed) + 1 if blamed else "none"
        rows.append([form, model.spec.recipe.basis_rows, f"{len(alarms)} of 200", f"`{signature}`", number])
    return markdown_table(["The paper's experiment", "Basis rows", "Alarmed", "Signature", "Variable blamed"], rows)


def results(data: Path) -> str:
    return "\n\n".join(
        part(data)
        for part in (
            sensor_fleet.results,
            pump_faults.results,
            injected_faults,
            tennessee_eastman,
            analyser_health,
            papers_experiment,
        )
    )


if __name__ == "__main__":
    print(results(Path(sys.argv[1])))
