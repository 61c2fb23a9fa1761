"""The default recipe: from each sensor's residual to a verdict."""

from collections.abc import Sequence
from operator import add, mul
from typing import ClassVar

import msgspec

from edge.monitors.sensors.records import SensorsVerdict
from edge.monitors.sensors.tuning import Positive, Share


class ResidualRecipe(msgspec.Struct, frozen=True, tag_field="name", tag="residual", forbid_unknown_fields=True):
    """The graph gives each sensor's residual, then each one's square, then each one's level if it has those, then Q.

    All but Q come centred, scaled and times their `rates`, so that their moving averages alarm past 1.
    """

    rows_a_call: ClassVar[int | None] = None

    residual_limits: tuple[Positive, ...]
    """What each residual and square was divided by."""
    usual_q: float
    residual_rate: Share = 0.1
    square_rate: Share = 0.05
    q_rate: Share = 0.2
    level_rate: Share | None = None

    @property
    def rates(self) -> list[float]:
        """The weight of a new frame in each moving average."""
        rates = filter(None, (self.residual_rate, self.square_rate, self.level_rate))
        return [rate for rate in rates for _ in range(len(self.residual_limits) // 2)]

    def sensors(self, channel_names: tuple[str, ...]) -> tuple[str, ...]:
        """Raises ValueError if the recipe does not fit these channels."""
        if len(self.residual_limits) != 2 * len(channel_names):
            raise ValueError("a sensor model needs two residual limits for each channel")
        return channel_names

    def start_decision(self, sensors: Sequence[str], q_limit: float) -> "ResidualDecision":
        return ResidualDecision(self, sensors, q_limit)

    def describe(self) -> str:
        return "residual"


class ResidualDecision:
    """Alarms on the moving average of each sensor's residual, which shows a bias, of its square, or of its level."""

    def __init__(self, recipe: ResidualRecipe, sensors: Sequence[str], q_limit: float) -> None:
        self.averages = [0.0] * len(recipe.rates)
        self._q = recipe.usual_q
        self._q_rate = recipe.q_rate
        self._kept = [1 - rate for rate in recipe.rates]
        self._sensors = sensors
        self._count = len(sensors)
        self._square_limits = recipe.residual_limits[self._count :]
        self._q_limit = q_limit

    def judge(self, row: list[float], silenced: Sequence[int] = ()) -> SensorsVerdict:
        """`silenced` are the channels whose residuals mean nothing in this frame."""
        count = self._count
        for sensor in silenced:
            row[sensor] = row[count + sensor] = 0.0
        q = self._q = self._q + self._q_rate * (row[-1] - self._q)
        averages = self.averages = list(map(add, map(mul, self._kept, self.averages), row))
        if max(averages) <= 1 and (min(averages) >= -1 or min(averages[:count] + averages[2 * count :]) >= -1):
            return SensorsVerdict(False, None, q, self._q_limit)
        levels = zip(self._sensors, averages[2 * count :], strict=False)
        if moved := {name: "high" if level > 0 else "low" for name, level in levels if abs(level) > 1}:
            return SensorsVerdict(True, None if len(moved) > 1 else min(moved), q, self._q_limit, "level", moved=moved)
        # A fault leaks into its neighbours' residuals. Theirs may be further past their limits, but are smaller.
        squares = list(map(mul, averages[count:], self._square_limits))
        return SensorsVerdict(True, self._sensors[squares.index(max(squares))], q, self._q_limit, "residual")
