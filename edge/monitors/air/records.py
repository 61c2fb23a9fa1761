"""What the air monitor sees each second, and what it gives out."""

from typing import Literal, NamedTuple

from edge.scoring.alarms import Finding
from edge.scoring.records import ADVICE, Event, FaultVerdict, Severity

KPA_A_PSI = 6.894757293168

Rule = Literal["leak_down", "build_up", "low_pressure", "compressor_duty", "endless_charge"]
UNITS: dict[Rule, str] = {
    "leak_down": "psi/min",
    "build_up": "s",
    "low_pressure": "psi",
    "compressor_duty": "%",
    "endless_charge": "min",
}
_STOP, _VISIT = ADVICE["urgent"], "Have the workshop check the compressor, and look for leaks"
_WORDS: dict[Rule, tuple[Severity, str, str]] = {
    "leak_down": ("urgent", "Air brakes are losing pressure", _STOP),
    "low_pressure": ("urgent", "Air brake pressure is too low", _STOP),
    "endless_charge": ("urgent", "Air is leaking as fast as the compressor can pump it", _STOP),
    "build_up": ("service", "Air pressure builds too slowly", _VISIT),
    "compressor_duty": ("service", "The air compressor works far more than it used to", _VISIT),
}


class Moment(NamedTuple):
    """The truck's state, about once a second."""

    at_s: float
    step_s: float
    """This is the time since the moment before, or 0 after a gap."""
    pressures_kpa: dict[str, float]
    """By channel. It is never empty."""
    lowest_kpa: float
    engine_rpm: float
    speed_kmh: float
    is_running: bool
    """The engine runs, or the truck moves."""
    is_parked: bool
    """The engine is known to be off, and the truck stands."""
    is_moving: bool
    is_braking: bool
    parking_brake_set: bool | None
    """None where the truck does not say."""
    compressor: float
    """1 or 0 where the truck says whether it is charging, and otherwise NaN."""
    has_trailer: bool = False


class Measurement(NamedTuple):
    """The figure of a finished check."""

    rule: Rule
    value: float
    limit: float
    passed: bool
    circuit: str | None = None
    from_kpa: float = 0.0
    brakes_held: bool = False
    is_in_doubt: bool = False
    """It failed, but is a fault only if the check before it failed too."""
    parking_brake_set: bool | None = None
    circuits_seen: tuple[str, ...] = ()


class AirVerdict(FaultVerdict, gc=False):
    rules: tuple[Rule, ...] = ()
    """These rules are broken now."""
    reason: str | None = None


class AirWaiting(AirVerdict, gc=False):
    """The source lacks what the checks need, or the truck is off. They run unasked, so the source is not blind."""

    @property
    def is_waiting(self) -> bool:
        return True


def _figure(of: "AirCheck | AirFault") -> str:
    where = f" in {of.circuit}" if of.circuit else ""
    return f"{of.rule.replace('_', ' ')}{where}, {of.value:g} {UNITS[of.rule]} (limit {of.limit:g})"


class AirCheck(Event, kw_only=True):
    event: str = "air_check"
    rule: Rule
    value: float
    unit: str
    limit: float
    passed: bool
    circuit: str | None
    brakes_held: bool

    def describe(self) -> str:
        return f"{'passed' if self.passed else 'failed'} {_figure(self)}"


class AirFault(Finding, kw_only=True):
    subject_fields = ("rule",)

    rule: Rule
    value: float
    unit: str
    limit: float
    circuit: str | None

    def __post_init__(self) -> None:
        self.severity, self.title, self.advice = _WORDS[self.rule]

    def describe(self) -> str:
        return f"fault raised: {_figure(self)}"


class TripEnded(Event, kw_only=True):
    event: str = "trip_ended"
    counters: dict[str, float | None]

    def describe(self) -> str:
        return f"trip ended, after {self.counters['trip_minutes']:g} minutes"
