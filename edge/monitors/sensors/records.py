"""What the sensor monitor says."""

from typing import Literal

from edge.scoring.alarms import Finding
from edge.scoring.records import Event, Verdict

Rule = Literal["range", "stuck", "residual", "signature"]
Kind = Literal["gain", "offset", "noise", "stuck", "range"]

SETTLING = "settling after power-on"
UNFAMILIAR = "unfamiliar: training saw no such state, and no one sensor explains it"
_LONGEST_UNFAMILIAR_S = 1800.0  # A cold start is over by then, while the wrong model for a vehicle stays unfamiliar.

_FINDINGS: dict[Rule | None, str] = {
    "range": "is far outside its range",
    "stuck": "is stuck",
    "residual": "disagrees with the other sensors",
    "signature": "disagrees with the other sensors",
}
_CHECK_IT = "Have the workshop check the sensor and its wiring"


class SensorsVerdict(Verdict):
    fault: bool | None
    sensor: str | None
    q: float | None
    q_limit: float
    rule: Rule | None = None
    signature: str | None = None
    """Under the paper's recipe, a digit for each partial model: 1 where it alarms."""
    missing: tuple[str, ...] = ()
    slow: bool = False
    """Frames come much more slowly than in training, so faults are found later."""
    reason: str | None = None
    confirmed: tuple[str, ...] = ()
    """The sensors with a confirmed fault. A small one seldom shows in a single frame."""
    baseline_percent: int | None = None

    @property
    def alarm(self) -> bool | None:
        return True if self.confirmed else self.fault

    @property
    def is_waiting(self) -> bool:
        return self.reason in (SETTLING, UNFAMILIAR)

    @property
    def longest_wait_s(self) -> float:
        return _LONGEST_UNFAMILIAR_S if self.reason == UNFAMILIAR else super().longest_wait_s


class FaultPending(Event, kw_only=True):
    """A notice, which nothing closes."""

    event: str = "fault_pending"
    sensor: str | None
    rule: Rule | None
    start: float | None
    q: float | None
    q_limit: float

    def describe(self) -> str:
        return f"sensor fault pending, not confirmed: {self.sensor} {_FINDINGS[self.rule]}"


class SensorFaultRaised(Finding, kw_only=True):
    subject_fields = ("sensor",)

    advice: str = _CHECK_IT
    sensor: str | None
    rule: Rule | None
    start: float | None
    """The time of the first frame that showed it."""
    q: float | None
    q_limit: float
    kind: Kind | None = None
    finding: str = ""
    """In words, such as "reads 18% low"."""
    reading: float | None = None
    expected: float | None = None
    size: float | None = None
    """The reading less what was expected, in the sensor's unit."""
    size_percent: float | None = None
    group: tuple[str, ...] = ()
    """With `sensor`, all that may be at fault, if the evidence cannot tell them apart."""

    def __post_init__(self) -> None:
        self.title = f"{self.sensor or 'an unidentified sensor'} {self.finding or _FINDINGS[self.rule]}"

    def describe(self) -> str:
        return f"sensor fault: {self.title}" + "".join(f", or else {name} is wrong" for name in self.group[1:])


class SensorLost(Finding, kw_only=True):
    closing_event = "sensor_back"
    subject_fields = ("sensor",)

    event: str = "sensor_lost"
    advice: str = _CHECK_IT
    sensor: str

    def __post_init__(self) -> None:
        self.title = f"{self.sensor} sends no value"

    def describe(self) -> str:
        return f"sensor lost: {self.title}"
