"""The paper's recipe: partial models whose pattern of alarms names the faulty variable."""

from collections.abc import Sequence
from operator import add
from typing import ClassVar

import msgspec

from edge.monitors.sensors.records import SensorsVerdict

_FRAMES_THAT_END_A_VOTE = 10


class PaperRecipe(msgspec.Struct, frozen=True, tag_field="name", tag="paper", forbid_unknown_fields=True):
    """The graph gives each partial model's alarm, then each variable's distance from that signature, then Q."""

    rows_a_call: ClassVar[int | None] = 8
    """The graph holds a kernel row for every partial model, so a whole block would take many MiB."""

    variables: tuple[str, ...]
    """Each has one channel, or two that hold its bounds."""
    intervals: str
    basis_rows: int

    def sensors(self, channel_names: tuple[str, ...]) -> tuple[str, ...]:
        """Raises ValueError if the recipe does not fit these channels."""
        if len(channel_names) not in (len(self.variables), 2 * len(self.variables)):
            raise ValueError("each variable of a sensor model needs one channel or two")
        return self.variables

    def start_decision(self, sensors: Sequence[str], q_limit: float) -> "SignatureDecision":
        return SignatureDecision(sensors, q_limit)

    def describe(self) -> str:
        return f"paper: {len(self.variables)} partial models on {self.basis_rows} basis rows, {self.intervals}"


class SignatureDecision:
    """It alarms on Q, and blames the variable whose signature is nearest over the whole episode."""

    def __init__(self, variables: Sequence[str], q_limit: float) -> None:
        self._variables = variables
        self._q_limit = q_limit
        self._distances = [0.0] * len(variables)
        self._healthy_frames = 0

    def judge(self, row: list[float], silenced: Sequence[int] = ()) -> SensorsVerdict:
        q, count = row[-1], len(self._variables)
        if q <= self._q_limit:
            self._healthy_frames += 1
            if self._healthy_frames == _FRAMES_THAT_END_A_VOTE:
                self._distances = [0.0] * count
            return SensorsVerdict(False, None, q, self._q_limit)
        self._healthy_frames = 0
        distances = self._distances = list(map(add, self._distances, row[count:-1]))
        nearest = min(distances)
        sensor = self._variables[distances.index(nearest)] if distances.count(nearest) == 1 else None
        signature = "".join("1" if alarm else "0" for alarm in row[:count])
        return SensorsVerdict(True, sensor, q, self._q_limit, "signature", signature)
