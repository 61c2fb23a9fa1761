"""Fitting the level to a site's clean air, and trying it on the site's logs with plumes added."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edge.monitors.methane.level import MAX_CLEAN_AIR_PPM, LevelRule
from edge.monitors.methane.monitor import MethaneSpec
from edge.monitors.methane.plumes import Plume
from edge.monitors.methane.verdict import MethaneVerdict
from edge.scoring.monitor import LoadedModel
from firmware_bridge.emulator.faults import distort
from firmware_bridge.frames import Floats
from training.intervals import Estimate, share
from training.table import Table

ADDED_PEAKS_PPM = (0.1, 0.2, 0.3, 0.5, 1.0, 2.0)
ADDED_PLUME_ROWS = 11
_ROWS_BETWEEN_ADDED_PLUMES = 200


@dataclass(frozen=True)
class ScoredTable:
    """A table as the gateway's pipeline scores it."""

    verdicts: list[MethaneVerdict]
    plumes: list[Plume]

    @classmethod
    def by_model(cls, model: LoadedModel, table: Table) -> "ScoredTable":
        verdicts, events = table.scored_by(model)
        return cls(verdicts, [event for event in events if isinstance(event, Plume)])

    @classmethod
    def by_rule(cls, rule: LevelRule, table: Table) -> "ScoredTable":
        return cls.by_model(LoadedModel(MethaneSpec(level=rule), {}), table)

    @property
    def levels(self) -> NDArray[np.str_]:
        return np.array([verdict.level for verdict in self.verdicts])


@dataclass(frozen=True)
class Sensitivity:
    """What became of the plumes of one height that were added to clean stretches."""

    peak_ppm: float
    reported: Estimate
    high: Estimate


def clean_air_ppm(ch4_ppm: Floats) -> float:
    return round(float(np.median(ch4_ppm[ch4_ppm >= LevelRule().min_plausible_ppm])), 3)


def fit_level_rule(clean_ppm: float) -> LevelRule:
    """Lift both ceilings of the background where a site's clean air is above the usual one. They are never lowered.

    Logs that rest higher than any clean air were taken beside a source, and learning from them would hide it.
    """
    usual = LevelRule()
    if not usual.max_starting_background_ppm < clean_ppm <= MAX_CLEAN_AIR_PPM:
        return usual
    headroom_ppm = usual.max_background_ppm - usual.max_starting_background_ppm
    return LevelRule(max_starting_background_ppm=clean_ppm, max_background_ppm=round(clean_ppm + headroom_ppm, 3))


def measure_sensitivity(rule: LevelRule, table: Table, as_logged: ScoredTable) -> list[Sensitivity]:
    """Add plumes of each height to the table's CH4, its first column, wherever the level was low throughout."""
    starts = np.arange(_ROWS_BETWEEN_ADDED_PLUMES // 4, len(table) - ADDED_PLUME_ROWS, _ROWS_BETWEEN_ADDED_PLUMES)
    windows = starts[:, None] + np.arange(ADDED_PLUME_ROWS)
    windows = windows[(as_logged.levels[windows] == "low").all(axis=1)]
    ch4 = table.columns([0])
    results = []
    for peak_ppm in ADDED_PEAKS_PPM:
        values = ch4.values.copy()
        values[windows, 0] += distort(np.zeros(ADDED_PLUME_ROWS), "plume", peak_ppm, np.random.default_rng(0))
        levels = ScoredTable.by_rule(rule, replace(ch4, values=values)).levels[windows]
        reported, high = (np.isin(levels, wanted).any(axis=1).sum() for wanted in (["medium", "high"], ["high"]))
        results.append(Sensitivity(peak_ppm, share(reported, len(windows)), share(high, len(windows))))
    return results
