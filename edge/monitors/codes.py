"""What a vehicle's control units say about themselves: trouble codes, and sensors that they mark as failed."""

from collections.abc import Iterator, Sequence
from math import inf, isnan

from edge.scoring.alarms import Finding, HoldOff
from edge.scoring.monitor import Context, ModelSpec, Monitor, Name, Readings, RowEvents
from edge.scoring.records import Event, Verdict
from firmware_bridge.formats.vehicle.channels import TROUBLE_CODES
from firmware_bridge.frames import Channel, Report

LIST_HOLDS_S = 30.0
"""A truck lists its codes each second, and a car is asked every ten. An older list says nothing about now."""
SENSOR_HOLD_OFF = HoldOff(open_after_s=3.0, longest_pause_s=60.0)
"""Some units mark a sensor as failed for a moment while they start, and then say "not available"."""


class CodesSpec(ModelSpec, frozen=True, kw_only=True, tag="codes"):
    name: Name = "codes"
    channels: tuple[Channel, ...] = (TROUBLE_CODES,)

    def start(self, context: Context) -> "CodesMonitor":
        return CodesMonitor(context)


class CodesVerdict(Verdict, gc=False):
    fault: bool | None
    active: int | None
    """How many trouble codes there are."""
    reason: str | None = None

    @property
    def alarm(self) -> bool | None:
        return self.fault

    @property
    def is_waiting(self) -> bool:
        """Many trucks keep their codes off the connector that a gateway is given."""
        return self.fault is None


class TroubleCode(Finding, kw_only=True):
    closing_event = "trouble_code_cleared"
    subject_fields = ("address", "spn", "fmi", "code")

    event: str = "trouble_code"
    title: str = "A control unit reports a fault"
    advice: str = "Give the code to the workshop"
    address: int
    """This is the address of the control unit on the bus."""
    spn: int | None = None
    fmi: int | None = None
    code: str | None = None

    def describe(self) -> str:
        return f"trouble code: {self.code or f'SPN {self.spn}, FMI {self.fmi}'}, from address {self.address}"


class SensorFailed(Finding, kw_only=True):
    subject_fields = ("rule", "sensor", "address")

    advice: str = "Have the workshop check the sensor and its wiring"
    rule: str = "sensor_error"
    sensor: str
    address: int

    def __post_init__(self) -> None:
        self.title = f"The {self.sensor.replace('_', ' ')} sensor has failed"

    def describe(self) -> str:
        return f"address {self.address} marks its {self.sensor} sensor as failed"


class CodesMonitor(Monitor):
    """Each alarm's key is its unit's address and then its code or channel, since only that unit can close it."""

    channels = (TROUBLE_CODES,)
    reads_reports = True

    def __init__(self, context: Context) -> None:
        self._codes, self._sensors = context.alarms["code"], context.alarms["sensor"]
        self._passing: set[str] = set()
        self.restart_windows()

    def restart_windows(self) -> None:
        self._count: int | None = None
        self._counted_s = -inf
        self._verdict = self._judge()

    def score(self, readings: Readings) -> tuple[Sequence[Verdict], RowEvents]:
        verdicts, events = [], RowEvents()
        for row, (count, now_s) in enumerate(zip(readings.values[:, 0].tolist(), readings.clock_s, strict=True)):
            reports = readings.reports[row] if readings.reports else ()
            for report in reports:
                events += [(row, event) for event in self._take(report, now_s)]
            if not isnan(count):
                count, self._counted_s = int(count), now_s
            else:
                count = self._count if now_s - self._counted_s <= LIST_HOLDS_S else None
            if reports or count != self._count:
                self._count = count
                self._verdict = self._judge()
            verdicts.append(self._verdict)
        return verdicts, events

    def passing_checks(self, last: Verdict) -> set[str]:
        return self._passing

    def _judge(self) -> CodesVerdict:
        active = max(len(self._codes.open), self._count or 0)
        if active or self._count is not None:
            return CodesVerdict(bool(active or self._sensors.open), active)
        if self._sensors.open:
            return CodesVerdict(True, None)
        lately = "" if self._counted_s == -inf else f" for {LIST_HOLDS_S:g} s"
        return CodesVerdict(None, None, reason=f"no control unit has listed its trouble codes{lately}")

    def _take(self, report: Report, now_s: float) -> Iterator[Event]:
        unit = f"{report.address}{'@' * bool(report.bus)}{report.bus}/"
        if report.codes is not None:
            self._passing.add(f"code/{unit[:-1]}")
            listed = {unit + code: code for code in report.codes}
            for key in sorted(key for key in self._codes.open if key.startswith(unit) and key not in listed):
                yield from self._codes.passed(key)
            for key, code in listed.items():
                yield from self._codes.found(key, _trouble_code(report.address, code))
        for name, has_failed in report.failed_channels.items():
            if has_failed:
                self._passing.discard(f"sensor/{unit}{name}")
                finding = SensorFailed(sensor=name, address=report.address)
                yield from self._sensors.found(unit + name, finding, SENSOR_HOLD_OFF, now_s)
            else:
                self._passing.add(f"sensor/{unit}{name}")
                yield from self._sensors.passed(unit + name)


def _trouble_code(address: int, code: str) -> TroubleCode:
    spn, is_j1939, fmi = code.partition("/")
    return (
        TroubleCode(address=address, spn=int(spn), fmi=int(fmi))
        if is_j1939
        else TroubleCode(address=address, code=code)
    )
