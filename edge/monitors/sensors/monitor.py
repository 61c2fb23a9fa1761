"""A sensor-fault model, and its monitor: one graph call a block, then the rules that remember earlier frames."""

from collections.abc import Iterator
from itertools import repeat
from typing import Annotated

import msgspec
import numpy as np

from edge.monitors.sensors.confirmation import Confirmer
from edge.monitors.sensors.decisions import ResidualDecision, ResidualRecipe
from edge.monitors.sensors.faults import Faults
from edge.monitors.sensors.pace import FrameGate, Settling
from edge.monitors.sensors.paper import PaperRecipe, SignatureDecision
from edge.monitors.sensors.records import SETTLING, SensorLost, SensorsVerdict
from edge.monitors.sensors.relations import RELATIONS_GRAPH, Relations, RelationsSpec
from edge.monitors.sensors.repair import FLAWLESS, ChannelProfile, Flaws, Repairer
from edge.monitors.sensors.samples import SensorsState
from edge.monitors.sensors.stuck import StuckWatch
from edge.monitors.sensors.tuning import Count, Positive
from edge.scoring.alarms import HoldOff
from edge.scoring.monitor import Context, ModelSpec, Monitor, Name, Readings, RowEvents
from edge.scoring.records import Event, Verdict
from firmware_bridge.frames import Floats

GRAPH_NAME = "sensors"

_Weight = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
_LEAST_EIGENVALUE = 1e-6


class SensorsSpec(ModelSpec, frozen=True, kw_only=True, tag="sensors"):
    name: Name = "sensors"
    recipe: ResidualRecipe | PaperRecipe
    q_limit: Positive
    profiles: tuple[ChannelProfile, ...]
    precision: tuple[tuple[_Weight, ...], ...]
    """The inverse covariance of the standardised channels, from which a missing one is estimated."""
    period_s: Positive | None = None
    """The usual time between training rows, if they had times."""
    settling: Settling = Settling()
    persistence_frames: Count = 30
    """How long a fault must last, or be gone, before an event says so."""
    lost_after_frames: Count = 10
    relations: RelationsSpec | None = None
    """What confirms faults. Without it, a run of alarms raises one."""

    def __post_init__(self) -> None:
        count = len(self.channels)
        if count < 2 or {len(self.profiles), len(self.precision), *map(len, self.precision)} != {count}:
            raise ValueError("a sensor model needs two or more channels, and a profile and precision row for each")
        if any(warm_up.channel not in range(count) for warm_up in self.settling.channels):
            raise ValueError("a sensor model's settling names a channel that it lacks")
        sensors = self.sensors
        if self.relations and {len(self.relations.tolerances), len(sensors)} != {count}:
            raise ValueError("a sensor model needs a tolerance for each channel")
        precision = np.array(self.precision)
        try:
            np.linalg.cholesky((precision + precision.T) / 2 - _LEAST_EIGENVALUE * np.eye(count))
        except np.linalg.LinAlgError:
            raise ValueError("a sensor model's precision must be positive definite") from None

    @property
    def sensors(self) -> tuple[str, ...]:
        """The names that a verdict can blame."""
        return self.recipe.sensors(tuple(channel.name for channel in self.channels))

    def start(self, context: Context) -> Monitor:
        return SensorsMonitor(self, context)

    def start_decision(self) -> ResidualDecision | SignatureDecision:
        return self.recipe.start_decision(self.sensors, self.q_limit)

    def describe(self) -> dict[str, str]:
        return {
            "recipe": self.recipe.describe(),
            "q_limit": f"{self.q_limit:.4g}",
            "period": f"{self.period_s:.4g} s" if self.period_s else "none: its logs had no times",
            "settling": f"{self.settling.seconds:.0f} s after power-on" if self.settling.seconds else "none",
            "fault events": self._when_raised(),
        }

    def _when_raised(self) -> str:
        if not self.relations:
            return f"after {self.persistence_frames} frames"
        shortest, longest = (self.relations.windows[at] * self.relations.sample_frames for at in (0, -1))
        return f"pending after {self.persistence_frames} frames, confirmed over {shortest} to {longest}"


class _Windows(msgspec.Struct):
    spec: SensorsSpec
    pace: FrameGate
    decision: ResidualDecision | SignatureDecision
    stuck: StuckWatch
    faults: Faults
    confirmer: Confirmer | None
    last_verdict: SensorsVerdict | None = None
    last_flaws: Flaws = FLAWLESS
    judged_frames: int = 0


class SensorsMonitor(Monitor):
    state: SensorsState
    windows: _Windows

    def __init__(self, spec: SensorsSpec, context: Context) -> None:
        self.channels, self.state = spec.channels, SensorsState.of(context)
        self._spec, self.period_s = spec, spec.period_s
        self._graph = spec.graph(context, GRAPH_NAME)
        self._sensor_of = [sensor for sensor in spec.sensors for _ in range(len(spec.channels) // len(spec.sensors))]
        self._repairer = Repairer(spec.profiles, spec.precision)
        self._lost, self._lost_hold_off = context.alarms["lost"], HoldOff(open_after=spec.lost_after_frames)
        earlier = context.windows if isinstance(context.windows, _Windows) else None
        self.windows = earlier if earlier and earlier.spec == spec else self._new_windows(context, earlier)

    def _new_windows(self, context: Context, earlier: _Windows | None) -> _Windows:
        spec, confirmer = self._spec, None
        pace, stuck = FrameGate(spec.period_s, spec.settling), StuckWatch(spec.profiles)
        if earlier:
            pace.carry_on_from(earlier.pace)
        confirmable = spec.sensors if spec.relations else ()
        faults = Faults(confirmable, spec.q_limit, context.alarms["fault"], spec.persistence_frames)
        if spec.relations:
            relations = Relations(spec.relations, spec.graph(context, RELATIONS_GRAPH), spec.profiles)
            confirmer = Confirmer(relations, spec.channels, self.state, faults, stuck)
        return _Windows(spec, pace, spec.start_decision(), stuck, faults, confirmer)

    def passing_checks(self, last: Verdict) -> list[str]:
        """A healthy frame does not disprove a small fault, which takes hours and the vehicle's baseline to see."""
        return ["lost"] * (last.alarm is False and not self._lost.streaks)

    def update_state(self) -> None:
        if self.windows.confirmer:
            self.windows.confirmer.store()

    def restart_windows(self) -> None:
        windows = self.windows
        windows.pace.interrupt()
        windows.faults.interrupt()
        windows.decision, windows.last_verdict = self._spec.start_decision(), None
        self.update_state()
        if not windows.confirmer:
            windows.stuck = StuckWatch(self._spec.profiles)

    def score(self, readings: Readings) -> tuple[list[SensorsVerdict], RowEvents]:
        values = readings.values
        frames = values.tolist()
        all_flaws = self._repairer.repair(values, frames)
        clock_s = readings.clock_s if readings.paced else repeat(None)
        windows, lost = self.windows, self._lost
        pace, faults, confirmer = windows.pace, windows.faults, windows.confirmer
        verdicts: list[SensorsVerdict] = []
        events: RowEvents = []
        for frame, flaws, output, now_s in zip(frames, all_flaws, self._outputs(values), clock_s, strict=False):
            if not pace.is_due(now_s, frame) and flaws == windows.last_flaws and windows.last_verdict:
                verdicts.append(windows.last_verdict)
                continue
            row = len(verdicts)
            windows.judged_frames += 1
            verdict = self._judge(frame, flaws, output)
            if pace.settling:  # It is judged all the same, so that the averages are warm when the wait ends.
                verdict = self._unknown(SETTLING)
            if flaws.missing:
                verdict.missing = tuple(dict.fromkeys(self._sensor_of[channel] for channel in flaws.missing))
            verdict.slow = pace.slow
            if confirmer:
                found = confirmer.observe(frame, verdict, readings.time_s[row], windows.judged_frames)
            else:
                found = faults.observe(verdict, readings.time_s[row], windows.judged_frames)
            if found:
                events += zip(repeat(row), found)
            if verdict.missing or lost.open or lost.streaks:
                events += zip(repeat(row), self._report_missing(verdict.missing))
            windows.last_verdict, windows.last_flaws = verdict, flaws
            verdicts.append(verdict)
        return verdicts, events

    def _report_missing(self, missing: tuple[str, ...]) -> Iterator[Event]:
        lost = self._lost
        for name in [name for name in lost.open | lost.streaks if name not in missing]:
            is_dropped = name in lost.open and name not in self._sensor_of  # The new model no longer reads this sensor.
            yield from [lost.close(name, "gone")] if is_dropped else lost.passed(name)
        for name in missing:
            yield from lost.found(name, SensorLost(sensor=name), self._lost_hold_off)

    def _outputs(self, values: Floats) -> list[list[float]]:
        if (rows := self._spec.recipe.rows_a_call) and len(values) > rows:
            return [output for at in range(0, len(values), rows) for output in self._outputs(values[at : at + rows])]
        outputs: list[list[float]] = self._graph.run(values).tolist()
        return outputs

    def _judge(self, frame: list[float], flaws: Flaws, output: list[float]) -> SensorsVerdict:
        missing, out_of_range = flaws
        if out_of_range is not None:
            # A wild value reaches Q, but not the residuals' averages, where one spike would echo for many frames.
            verdict = self.windows.decision.judge(output, range(len(frame)))
            if len(verdict.moved) < 2:
                verdict.fault, verdict.sensor, verdict.rule = True, self._sensor_of[out_of_range], "range"
        elif missing and 2 * len(missing) > len(frame):
            verdict = self._unknown("over half of the sensors are missing")
        else:
            verdict = self.windows.decision.judge(output, missing)
            if (stuck := self.windows.stuck.update(frame, missing)) is not None:
                verdict.fault, verdict.sensor, verdict.rule = True, self._sensor_of[stuck], "stuck"
        return verdict

    def _unknown(self, reason: str) -> SensorsVerdict:
        return SensorsVerdict(None, None, None, self._spec.q_limit, reason=reason)
