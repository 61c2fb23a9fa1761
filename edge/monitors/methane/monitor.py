"""A methane model, and one source's readings through its level, marks, F-OE graph and plumes."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from edge.monitors.methane.instrument import InstrumentChecks
from edge.monitors.methane.level import LevelRule, LevelTracker
from edge.monitors.methane.location import Locator
from edge.monitors.methane.state import MethaneState
from edge.monitors.methane.stuck import StuckAnalyserWatch
from edge.monitors.methane.tracers import Tracers, usable_tracers
from edge.monitors.methane.tracker import PlumeTracker
from edge.monitors.methane.unsteady import UnsteadyAnalyserWatch
from edge.monitors.methane.verdict import MethaneVerdict
from edge.scoring.monitor import Context, ModelSpec, Monitor, Name, Readings, RowEvents
from edge.scoring.records import Verdict
from edge.scoring.runtime import Graph, GraphError
from firmware_bridge.channels import CH4, LATITUDE, POSITION, SPEED, name_key
from firmware_bridge.errors import say_once
from firmware_bridge.frames import Channel, Floats

FOE_GRAPH = "foe"
"""It takes a row of the model's channels, and gives a score for each class: all NaN if an input is missing."""


class _Windows(NamedTuple):
    levels: LevelTracker
    locator: Locator
    plumes: PlumeTracker
    stuck: StuckAnalyserWatch
    unsteady: UnsteadyAnalyserWatch


class MethaneMonitor(Monitor):
    state: MethaneState
    windows: _Windows

    def __init__(self, rule: LevelRule, foe_inputs: tuple[Channel, ...], context: Context) -> None:
        self._context = context
        self._checks = InstrumentChecks(context)
        self._foe: Graph | None = None
        if foe_inputs and all(channel in POSITION or context.column_of(channel) for channel in foe_inputs):
            if FOE_GRAPH not in context.graphs:
                raise GraphError("the methane model has no graph for its classifier")
            self._foe = context.graphs[FOE_GRAPH]
        leading = foe_inputs if self._foe else (CH4,)
        read, tracers = (CH4, *POSITION, *self._checks.channels), usable_tracers(context)
        self.channels, self._has_tracers = tuple(dict.fromkeys((*leading, *read, *tracers))), bool(tracers)
        self._foe_width = len(leading)
        self._slots = np.array([self.channels.index(channel) for channel in read])
        self._ch4_column = (context.column_of(CH4) or CH4).name
        self._has_own_position = context.column_of(LATITUDE) is not None and not context.facts.position_from
        self._speed_is_wind = _is_speed_of_wind(context)
        self._rule, self.state = rule.with_threshold(context.facts.threshold_percent), MethaneState.of(context)
        if isinstance(context.windows, _Windows):
            self.windows = context.windows
            self.windows.levels.rule = self.windows.plumes.rule = self._rule
            if self.windows.plumes.tracers.channels != self.channels:
                self.windows.plumes.tracers = Tracers(self.channels, context)
        else:
            self.windows = self._new_windows(StuckAnalyserWatch(self.state, context.alarms["stuck"]))

    def restart_windows(self) -> None:
        """The stuck watch goes on, or a device that keeps restarting would never be found stuck."""
        self.windows = self._new_windows(self.windows.stuck)

    def passing_checks(self, last: Verdict) -> list[str]:
        return [""] * (last.alarm is False and not self.state.high_baseline_ppm)

    def _new_windows(self, stuck: StuckAnalyserWatch) -> _Windows:
        locator = Locator(self._context.facts.inlet_delay_s, self._has_own_position)
        plumes = PlumeTracker(self._rule, self.state, self._context.alarms, Tracers(self.channels, self._context))
        unsteady = UnsteadyAnalyserWatch(self._context.alarms["unsteady"])
        return _Windows(LevelTracker(self._rule, self.state), locator, plumes, stuck, unsteady)

    def score(self, readings: Readings) -> tuple[Sequence[MethaneVerdict], RowEvents]:
        (levels, locator, plumes, stuck, unsteady), clock_s = self.windows, readings.clock_s
        columns = readings.values.take(self._slots, axis=1).T.tolist()
        if self._speed_is_wind:
            columns[4] = [math.nan] * len(clock_s)
        vehicle_places, air_places = locator.locate(columns[1:5], clock_s)
        verdicts = levels.judge(columns[0], clock_s, air_places)
        if air_places is not vehicle_places:
            for verdict, place in zip(verdicts, vehicle_places, strict=True):
                verdict.vehicle_lat, verdict.vehicle_lon = place[1], place[2]
        if self._ch4_column != CH4.name:
            for verdict in verdicts:
                verdict.ch4_column = self._ch4_column
        if self._has_tracers:
            plumes.tracers.take(readings, verdicts)
        self._checks.mark(verdicts, columns[5:])
        events: RowEvents = []
        # Alarms are numbered as they open, so each frame goes through every rule before the next does.
        for row, (verdict, now_s, time_s) in enumerate(zip(verdicts, clock_s, readings.time_s, strict=True)):
            faults = stuck.check(verdict, now_s) + unsteady.check(verdict, now_s)
            if found := faults + plumes.follow(verdict, now_s, time_s, row):
                events += [(row, event) for event in found]
        if self._foe:
            _classify(self._foe, readings.values[:, : self._foe_width], verdicts)
        return verdicts, events


def _is_speed_of_wind(context: Context) -> bool:
    """An anemometer calls its own reading `Speed`, beside the wind's components U and V."""
    column, is_stated = context.column_of(SPEED), SPEED.name in map(name_key, context.facts.channels)
    if not column or is_stated or name_key(column.name) != SPEED.name:
        return False
    if is_wind := all(context.column_of(Channel(name)) for name in "UV"):
        say_once(f"{column.name!r} stands beside U and V, so it is taken as the wind's. The track gives the speed.")
    return is_wind


def _classify(graph: Graph, inputs: Floats, verdicts: Sequence[MethaneVerdict]) -> None:
    for verdict, (low, medium, high) in zip(verdicts, graph.run(inputs).tolist(), strict=True):
        if verdict.level == "unknown":
            continue
        if low >= medium and low >= high:  # NaN scores fail every comparison, and leave no level.
            verdict.foe_level = "low"
        elif medium >= high:
            verdict.foe_level = "medium"
        elif high > medium:
            verdict.foe_level = "high"


class FoeClassifier(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    description: str
    class_cuts_ppm: tuple[float, float]
    """The CH4 readings at which its training labels turn from low to medium, and from medium to high."""


class MethaneSpec(ModelSpec, frozen=True, kw_only=True, tag="methane"):
    """With a classifier, `channels` are its inputs in order. CH4 is always the first."""

    name: Name = "methane"
    channels: Annotated[tuple[Channel, ...], msgspec.Meta(min_length=1)] = (CH4,)
    level: LevelRule = LevelRule()
    classifier: FoeClassifier | None = None
    """What its graph holds. Without one, `foe_level` is null."""

    def __post_init__(self) -> None:
        if self.channels[0] != CH4 or len(set(self.channels)) < len(self.channels):
            raise ValueError("a methane model's channels must start with CH4 in ppm, and hold none twice")

    def why_unreadable(self, present: Sequence[bool]) -> str | None:
        return None if present[0] else "it has no CH4 column"

    def start(self, context: Context) -> Monitor:
        return MethaneMonitor(self.level, self.channels if self.classifier else (), context)

    def describe(self) -> dict[str, str]:
        rule = self.level
        return {
            "background": f"median of the last {rule.window_s:g} s, at most {rule.max_background_ppm:g} ppm",
            "medium": f"above {rule.medium_ratio:g} times background",
            "high": f"from {rule.high_enhancement_ppm:g} ppm above background",
            "foe_level": self.classifier.description if self.classifier else "none",
        }


LEVEL_ONLY = MethaneSpec()
"""The level with its usual thresholds, which needs neither training nor a graph."""
