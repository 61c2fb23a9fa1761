"""What the sensor monitor says."""

import math
from typing import Any, Literal

from edge.scoring.alarms import Finding
from edge.scoring.records import Event, Verdict
from firmware_bridge.frames import Channel

Rule = Literal["range", "stuck", "level", "residual", "signature"]
Kind = Literal["gain", "offset", "noise", "stuck", "range"]
Cause = Literal["sensor", "sensor or machine", "machine"]

SETTLING = "settling after power-on"
UNFAMILIAR = "unfamiliar: training saw no such state, and no one sensor explains it"
_LONGEST_UNFAMILIAR_S = 1800.0  # A cold start is over by then, while the wrong model for a vehicle stays unfamiliar.

_FINDINGS: dict[Rule | None, str] = {
    "range": "is far outside its range",
    "stuck": "is stuck",
    "level": "is outside its healthy range",
    "residual": "disagrees with the other sensors",
    "signature": "disagrees with the other sensors",
}
_MOST_NAMED = 5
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
    moved: dict[str, str] = {}  # noqa: RUF012
    """Each reading whose average is outside its healthy range is `high` or `low` here."""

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
    cause: Cause = "sensor"
    moved: dict[str, str] = {}  # noqa: RUF012

    @classmethod
    def confirmed(
        cls, channel: Channel, kind: Kind, reading: float, expected: float | None, error: float, **fields: Any
    ) -> "SensorFaultRaised":
        size, unit = reading - (expected or 0), f" {channel.unit}".rstrip()
        direction, percent = "high" if size > 0 else "low", 100 * math.expm1(error) if kind == "gain" else None
        words = {
            "gain": f"reads {abs(percent or 0):.0f}% {direction}",
            "offset": f"reads {abs(size):.3g}{unit} {direction}",
            "range": f"reads {reading:.4g}{unit}, which is far too {direction}",
            "stuck": f"is stuck at {reading:g}{unit}",
            "noise": "is noisy",
        }
        figures = {"reading": reading} | ({} if expected is None else {"expected": expected, "size": size})
        fields |= {name: float(f"{value:.6g}") for name, value in figures.items()}
        fields |= {"rule": kind if kind in _FINDINGS else "residual", "size_percent": percent and round(percent, 1)}
        return cls(sensor=channel.name, kind=kind, finding=words[kind], **fields)

    def __post_init__(self) -> None:
        self.title = f"{self.sensor or 'an unidentified sensor'} {self.finding or _FINDINGS[self.rule]}"
        if self.cause == "machine":
            changes = ", ".join(f"{name} is {side}" for name, side in list(self.moved.items())[:_MOST_NAMED])
            self.title, self.advice = f"The machine has changed: {changes}", "Have the workshop look for the cause"
        elif self.cause == "sensor or machine":
            self.title += ": the sensor is wrong, or what it measures has changed"
            self.advice = "Have the workshop check the part that it measures, and then the sensor"

    def describe(self) -> str:
        others = "".join(f", or else {name} is wrong" for name in self.group[1:])
        return f"{'sensor fault' if self.cause == 'sensor' else 'fault'}: {self.title}{others}"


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
