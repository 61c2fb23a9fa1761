"""Whether a drive's own readings can be trusted, and why not."""

import math
from collections.abc import Iterator

import numpy as np

from edge.monitors.methane.level import MAX_CLEAN_AIR_PPM
from edge.monitors.methane.unsteady import FAULTY_FROM_DROPOUTS
from edge.monitors.methane.verdict import Marks
from export.survey.route import runs_of
from export.survey.trace import UNKNOWN, Quality, Trace

_LOWEST_CLEAN_AIR_PPM = 1.7
_NOISE_OVER_S = 3.0  # Some analysers repeat a reading for nearly this long.
_QUARTILE_OF_STEPS_IN_SD = 0.4506  # This is the lower quartile of the distance between two normal draws.
_DOUBTFUL_NOISE = 1 / 3  # From this share of the threshold, noise alone makes plumes.
_DOUBTFUL_SHARE, _UNUSABLE_SHARE = 0.1, 0.9
_FLAGS: dict[Marks, str] = {
    ("instrument_status", "set_point"): "The analyser's status flags were raised",
    ("ch4_frozen",): "CH4 was stuck",
    ("gps_jump", "gps_frozen"): "The GPS track jumped or stuck",
}


def doubts_about(trace: Trace) -> Iterator[tuple[str, Quality]]:
    if not len(trace):
        return
    if (blind := trace.blind.mean()) > _UNUSABLE_SHARE:
        yield f"There is no methane level on {blind:.0%} of the frames", "unusable"
    if not trace.placed.any():
        yield "No frame has a position", "unusable"
    for marks, trouble in _FLAGS.items():
        if (share := trace.marked(*marks).mean()) > _DOUBTFUL_SHARE:
            yield f"{trouble} on {share:.0%} of the frames", "doubtful"
    dropped = trace.marked("ch4_dropout")[np.isfinite(trace.column("ch4_ppm"))]
    if (dropouts := len(runs_of(dropped))) >= FAULTY_FROM_DROPOUTS:
        yield f"The analyser is faulty: it had {dropouts:,} dropouts, on {dropped.mean():.0%} of the frames", "doubtful"
    if len(ch4_ppm := trace.column("ch4_ppm")[trace.level != UNKNOWN]):
        yield from _baseline_doubts(trace, float(np.quantile(ch4_ppm, 0.25)))
        lag = math.ceil(_NOISE_OVER_S / trace.period_s)
        # Plumes make large steps, so the smallest quarter shows the noise even where they are everywhere.
        steps_ppm = np.abs(ch4_ppm[lag:] - ch4_ppm[:-lag])
        noise_ppm = np.quantile(steps_ppm, 0.25) / _QUARTILE_OF_STEPS_IN_SD if len(steps_ppm) else 0.0
        threshold_ppm = trace.threshold * min(float(np.median(ch4_ppm)), trace.rule.max_background_ppm)
        if noise_ppm > _DOUBTFUL_NOISE * threshold_ppm:
            reason = f"Its noise is {noise_ppm:.2f} ppm, and a plume starts at a rise of {threshold_ppm:.2f}"
            yield reason, "unusable" if noise_ppm > threshold_ppm else "doubtful"


def _baseline_doubts(trace: Trace, resting_ppm: float) -> Iterator[tuple[str, Quality]]:
    if (high := trace.marked("high_baseline")).any():
        resting_ppm = float(np.median(trace.column("background_ppm")[high]))
        yield f"The analyser is faulty or the air foul: its baseline rested at {resting_ppm:.2f} ppm", "doubtful"
    elif not _LOWEST_CLEAN_AIR_PPM <= resting_ppm <= max(MAX_CLEAN_AIR_PPM, trace.rule.max_background_ppm):
        yield f"Its baseline is {resting_ppm:.2f} ppm, and clean air holds about 2", "doubtful"
