"""The parts of a sensor report that training and evaluation share."""

import math
from collections import Counter

import numpy as np

from edge.monitors.sensors.monitor import SensorsSpec
from training.report import PLOT_WIDTH_INCHES, ModelReport, Stance
from training.rows import subsample
from training.sensors.lasting import FOUND_SHARE, SIZES, Smallest
from training.sensors.measurement import Measurement
from training.sensors.trials import LARGE_BIAS, STUCK, Run, Trials

_GOAL_IN_100_HOURS = 1.0
_HOURS_THAT_PROVE_THE_GOAL = 370
"""After this many hours with no false fault, the rate's whole interval lies under the goal."""
_MOST_UNFAMILIAR_SHARE = 0.2
_LEAST_VEHICLES, _LEAST_HOURS, _LEAST_HOURS_TO_TRY = 3, 20, 1
_MOST_NAMED = 8
_MAX_PLOTTED_ROWS = 20_000
_TERMS = {
    "False fault": "A fault_raised event on logs that are taken to be healthy: a needless workshop visit.",
    "False alarm": "One healthy frame that alarms. A run of them gives fault_pending, and needs no action.",
    "Unfamiliar": "An unusual frame in a state that training never saw, which no one sensor explains.",
    "Q": "How unlike the training rows a frame is as a whole. 1% of healthy frames pass its limit.",
    "sd": "A sensor's standard deviation in the training logs.",
    "Figures in brackets": "The 95% interval. For false faults it treats them as independent events, which "
    "understates the doubt if one vehicle gives most of them. For shares of frames it comes from resampling stretches "
    "of the logs, or from their count where all or none alarmed. Neither covers vehicles or seasons unlike those in "
    "the logs.",
}


def add_measurement(report: ModelReport, result: Measurement, split: str = "") -> None:
    healthy, trials = result.healthy, result.trials
    vehicles = f"{result.vehicles} vehicle{'s' * (result.vehicles != 1)}"
    detection, known = trials.detection(LARGE_BIAS), np.isfinite(healthy.fault).sum()
    report.decide(*_decision(result))
    report.terms |= _TERMS
    report.key_figures += [
        f"False faults for each 100 hours: {result.false_faults():,.1f}. That is {healthy.faults_raised} in "
        f"{_duration(3600 * result.hours)} of {vehicles}{split and ', '}{split}.",
        *_smallest_faults(result),
        f"False alarms on {known:,} single frames: {healthy.alarm_rate():.1%}. Of all frames, "
        f"{healthy.unfamiliar.mean():.1%} were unfamiliar, and {np.isnan(healthy.q).mean():.1%} were not judged.",
        f"A bias of 25% of a sensor's range is detected on {detection:.0%} of frames"
        + (f", and {trials.isolation(LARGE_BIAS):.0%} of those name the right sensor." if detection.value else "."),
        f"A stuck sensor is detected on {trials.detection(STUCK):.0%} of frames.",
    ]
    if result.smallest:
        report.heading("Lasting faults")
        report.paragraph(
            f"Each sensor was made wrong for good by {', '.join(f'{size:.0%}' for size in SIZES)} of its reading, or "
            "by an offset if it is no amount, both high and low. A size counts as found if the first fault raised in "
            f"the next two hours names the sensor or its group in {FOUND_SHARE:.0%} of the trials. "
            "Short logs end the trials sooner."
        )
        report.table(
            ["Sensor", "Smallest fault found", "Median time", "Cannot be told from"],
            [(s.sensor, s.size or "none", _time_to_find(result, s), ", ".join(s.group)) for s in result.smallest],
        )
    report.heading("Healthy rows")
    _plot_q(report, result.spec, healthy)
    if blamed := Counter(sorted(name or "none" for name in healthy.sensor[healthy.fault == 1])):
        report.table(["Sensor most blamed on healthy rows", "Frames"], blamed.most_common(5))
    report.heading("Single frames with injected faults")
    report.paragraph(
        f"Each fault was added to one sensor at a time, in {trials.counts.shape[2]} windows. Detection is the share of "
        "faulty frames that alarmed, so it counts the delay too. Isolation is the share of those that named the "
        "sensor."
    )
    report.table(
        ["Fault", "Detection", "Isolation"],
        [(fault.label, f"{trials.detection(fault):.0%}", f"{trials.isolation(fault):.0%}") for fault in trials.faults],
    )
    _plot_detection(report, trials)


def _smallest_faults(result: Measurement) -> list[str]:
    found = [f"{s.sensor} {s.size} in {_time_to_find(result, s)}" for s in result.smallest if s.size]
    missed = [s.sensor for s in result.smallest if not s.size]
    groups = {frozenset((s.sensor, *s.group)) for s in result.smallest if s.group}
    largest = sorted(", ".join(sorted(group)) for group in groups if not any(group < other for other in groups))
    return [
        f"{label}: {'; '.join(items[:_MOST_NAMED])}{'; and more' * (len(items) > _MOST_NAMED)}."
        for label, items in (
            ("Smallest fault found", found),
            (f"No fault of up to {SIZES[-1]:.0%} is reliably found in", missed),
            ("At that size these cannot be told apart, and are blamed together", largest),
        )
        if items
    ]


def _decision(result: Measurement) -> tuple[Stance, str, str]:
    if result.false_faults().value > _GOAL_IN_100_HOURS:
        [(sensor, _)] = Counter(fault.sensor or "no one sensor" for fault in result.healthy.faults).most_common(1)
        why = (
            f"It raises faults on logs that should be healthy, most of them on {sensor}. Check that sensor, and "
            "then train on more vehicles, seasons and kinds of work."
        )
        return "no", "Do not deploy it yet.", why
    if result.healthy.unfamiliar.mean() > _MOST_UNFAMILIAR_SHARE:
        return "no", "Do not deploy it yet.", "Too much of this driving is new to it. Train on more kinds of work."
    if result.smallest and not any(smallest.size for smallest in result.smallest):
        return "no", "Do not rely on it yet.", "It finds only gross faults. Train on longer logs of related sensors."
    missed = ", ".join([smallest.sensor for smallest in result.smallest if not smallest.size][:_MOST_NAMED])
    blind = f" It would miss a fault of {SIZES[-1]:.0%} in {missed}." * bool(missed)
    if result.vehicles < _LEAST_VEHICLES or result.hours < _LEAST_HOURS:
        why = (
            f"These logs are too few to say how it does on a fleet. That takes {_LEAST_HOURS} hours from "
            f"{_LEAST_VEHICLES} or more vehicles, best in more than one season."
        )
        if round(result.hours, 1) < _LEAST_HOURS_TO_TRY:
            return "no", "Do not deploy it yet.", why
        return "caution", "Try it on a few vehicles first.", why + blind
    raised = result.healthy.faults_raised
    why = f"It raised {raised or 'no'} false fault{'s' * (raised != 1)} in {result.hours:.0f} hours."
    if result.false_faults().high > _GOAL_IN_100_HOURS:
        why += f" To prove under 1 in 100 takes {_HOURS_THAT_PROVE_THE_GOAL} hours with none, from more vehicles."
    if missed:
        return "caution", f"Deploy it, but do not rely on it for {missed}.", why + blind
    return "yes", "Deploy it to vehicles of this type.", why


def _time_to_find(result: Measurement, smallest: Smallest) -> str:
    return "" if math.isnan(smallest.frames) else _duration(smallest.frames * result.frame_s)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"


def _plot_q(report: ModelReport, spec: SensorsSpec, healthy: Run) -> None:
    rows = subsample(np.arange(len(healthy.q)), _MAX_PLOTTED_ROWS)
    alarms = np.flatnonzero(healthy.fault == 1)
    with report.plot("Q over the healthy rows, a vehicle at a time, with the frames that alarmed.") as axes:
        axes.plot(rows, healthy.q[rows], linewidth=0.6, label="Q")
        axes.axhline(spec.q_limit, color="black", linestyle="--", linewidth=0.8, label="Q limit")
        axes.plot(alarms, healthy.q[alarms], ".", color="tab:red", markersize=3, label="false alarm")
        axes.set(xlabel="Row", ylabel="Q")
        axes.set_ylim(bottom=0)
        axes.figure.legend(loc="outside upper right", ncols=3, frameon=False)


def _plot_detection(report: ModelReport, trials: Trials) -> None:
    shares = trials.detection_by_sensor()
    with report.plot("Detection by sensor and kind of fault.", (PLOT_WIDTH_INCHES, 1.2 + 0.28 * len(shares))) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(len(trials.faults)), [fault.label for fault in trials.faults], rotation=40, ha="left")
        axes.set_yticks(range(len(shares)), [name[:24] for name in trials.sensors])
        axes.tick_params(top=False, labeltop=True, bottom=False, labelbottom=False, left=False)
        axes.spines[:].set_visible(False)
        for (row, column), share in np.ndenumerate(shares):
            axes.text(column, row, f"{share:.0%}", ha="center", va="center", color="white" if share > 0.6 else "black")
