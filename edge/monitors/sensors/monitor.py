"""The sensor monitor: one graph call a block, then the rules that remember earlier frames."""

from itertools import repeat
from typing import Self

import numpy as np

from edge.monitors.base import Context, Monitor, Readings, RowEvents
from edge.monitors.sensors.decisions import start_decision
from edge.monitors.sensors.episodes import Absences, Faults
from edge.monitors.sensors.pace import Pace
from edge.monitors.sensors.records import SensorsVerdict
from edge.monitors.sensors.repair import FLAWLESS, Flaws, Repairer
from edge.monitors.sensors.spec import GRAPH_NAME, PaperRecipe, SensorsSpec
from edge.monitors.sensors.stuck import StuckWatch
from edge.records import Event
from firmware_bridge.frames import Floats

PAPER_ROWS_PER_CALL = 8
"""The paper's graph holds a kernel row for every partial model, so a whole block would take many MiB."""


class SensorsMonitor(Monitor):
    def __init__(self, spec: SensorsSpec, context: Context) -> None:
        self.channels = spec.channels
        self._spec = spec
        self._graph = spec.graph(context, GRAPH_NAME)
        self._in_pieces = isinstance(spec.recipe, PaperRecipe)
        self._sensor_of = [sensor for sensor in spec.sensors for _ in range(len(spec.channels) // len(spec.sensors))]
        self._repairer = Repairer(spec)
        self._faults = Faults(spec.persistence_frames, context.new_id)
        self._absences = Absences(spec.lost_after_frames, context.new_id)
        self.interrupt()

    def interrupt(self) -> list[Event]:
        self._pace = Pace(self._spec.period_s, self._spec.settling)
        self._decision = start_decision(self._spec)
        self._stuck = StuckWatch([profile.stuck_frames for profile in self._spec.profiles])
        self._faults.interrupt()
        self._last_verdict: SensorsVerdict | None = None
        self._last_flaws = FLAWLESS
        return []

    def resume(self, previous: Self) -> None:
        self._pace.resume(previous._pace)
        self._faults.resume(previous._faults)
        self._absences.resume(previous._absences, self._spec.sensors)
        if previous._spec == self._spec:
            self._decision, self._stuck = previous._decision, previous._stuck
            self._last_verdict, self._last_flaws = previous._last_verdict, previous._last_flaws

    def score(self, readings: Readings) -> tuple[list[SensorsVerdict], RowEvents]:
        values = readings.values
        frames = values.tolist()
        all_flaws = self._repairer.repair(values, frames)
        clock_s = readings.clock_s if readings.paced else repeat(None)
        pace, faults, absences = self._pace, self._faults, self._absences
        verdicts: list[SensorsVerdict] = []
        events: RowEvents = []
        for frame, flaws, output, now_s in zip(frames, all_flaws, self._outputs(values), clock_s, strict=False):
            if not pace.is_due(now_s, frame) and flaws == self._last_flaws and self._last_verdict:
                verdicts.append(self._last_verdict)
                continue
            row = len(verdicts)
            verdict = self._judge(frame, flaws, output)
            if pace.settling:  # It is judged all the same, so that the averages are warm when the wait ends.
                verdict = self._unknown("settling after power-on")
            if flaws.missing:
                verdict.missing = tuple(dict.fromkeys(self._sensor_of[channel] for channel in flaws.missing))
            verdict.slow = pace.slow
            if verdict.fault or (faults.active and verdict.fault is False):
                events += zip(repeat(row), faults.observe(verdict, readings.time_s[row]))
            if verdict.missing or absences.frames_missing:
                events += zip(repeat(row), absences.observe(verdict.missing))
            self._last_verdict, self._last_flaws = verdict, flaws
            verdicts.append(verdict)
        return verdicts, events

    def _outputs(self, values: Floats) -> list[list[float]]:
        if self._in_pieces and len(values) > PAPER_ROWS_PER_CALL:
            pieces = np.split(values, range(PAPER_ROWS_PER_CALL, len(values), PAPER_ROWS_PER_CALL))
            return [output for piece in pieces for output in self._outputs(piece)]
        outputs: list[list[float]] = self._graph.run(values).tolist()
        return outputs

    def _judge(self, frame: list[float], flaws: Flaws, output: list[float]) -> SensorsVerdict:
        missing, out_of_range = flaws
        if out_of_range is not None:
            # A wild value reaches Q, but not the residuals' averages, where one spike would echo for many frames.
            verdict = self._decision.judge(output, range(len(frame)))
            verdict.fault, verdict.sensor, verdict.rule = True, self._sensor_of[out_of_range], "range"
        elif missing and 2 * len(missing) > len(frame):
            verdict = self._unknown("over half of the sensors are missing")
        else:
            verdict = self._decision.judge(output, missing)
            if (stuck := self._stuck.update(frame, missing)) is not None:
                verdict.fault, verdict.sensor, verdict.rule = True, self._sensor_of[stuck], "stuck"
        return verdict

    def _unknown(self, reason: str) -> SensorsVerdict:
        return SensorsVerdict(None, None, None, self._spec.q_limit, reason=reason)
