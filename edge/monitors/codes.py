"""What a vehicle's control units say about themselves: trouble codes, and sensors that they mark as failed."""

# ruff: noqa: RUF012  (a struct copies its empty defaults)
from collections.abc import Iterator, Sequence
from math import inf, isnan

from edge.scoring.monitor import (
    Context,
    FaultCleared,
    FaultRaised,
    ModelSpec,
    Monitor,
    MonitorState,
    Name,
    Readings,
    RowEvents,
)
from edge.scoring.records import Event, Verdict
from firmware_bridge.formats.vehicle.channels import TROUBLE_CODES
from firmware_bridge.frames import Channel, Report

MAX_OPEN = 256
"""Of codes, and of failed sensors. Any more wait for one of those to go."""
LIST_HOLDS_S = 30.0
"""A truck lists its codes each second, and a car is asked every ten. An older list says nothing about now."""
FAILED_AFTER_S = 3.0
"""Some units mark a sensor as failed for a moment while they start."""
MAX_PAUSE_IN_FAILURE_S = 60.0
"""An error mark this long after the last starts the count again, as when the unit said "not available" meanwhile."""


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


class _AboutCode(Event, kw_only=True):
    address: int
    """That of the control unit."""
    spn: int | None
    fmi: int | None
    code: str | None

    def describe(self) -> str:
        return f"{super().describe()}: {self.code or f'SPN {self.spn}, FMI {self.fmi}'}, from address {self.address}"


class TroubleCode(_AboutCode, kw_only=True):
    is_alarm = True
    event: str = "trouble_code"


class TroubleCodeCleared(_AboutCode, kw_only=True):
    event: str = "trouble_code_cleared"


class SensorFailed(FaultRaised, kw_only=True):
    rule: str = "sensor_error"
    sensor: str
    address: int

    def describe(self) -> str:
        return f"address {self.address} marks its {self.sensor} sensor as failed"


class SensorBack(FaultCleared, kw_only=True):
    rule: str = "sensor_error"
    sensor: str
    address: int

    def describe(self) -> str:
        return f"address {self.address} reads {self.sensor} again"


class CodesState(MonitorState, tag="codes"):
    """The ids of the open episodes. Only a report from the same unit closes one."""

    codes: dict[int, dict[str, str]] = {}
    """By address and code."""
    sensors: dict[int, dict[str, str]] = {}
    """By address and channel."""

    def relearn(self) -> list[Event]:
        """For a unit that was taken out, and so can never clear its codes. What still holds is raised again."""
        codes, sensors, self.codes, self.sensors = self.codes, self.sensors, {}, {}
        return [
            *(_about(TroubleCodeCleared, ids[code], unit, code) for unit, ids in codes.items() for code in ids),
            *(SensorBack(id=ids[name], sensor=name, address=unit) for unit, ids in sensors.items() for name in ids),
        ]


class CodesMonitor(Monitor):
    channels = (TROUBLE_CODES,)
    reads_reports = True
    state: CodesState

    def __init__(self, context: Context) -> None:
        self.state, self._new_id = CodesState.of(context), context.new_id
        self.restart_windows()

    def restart_windows(self) -> None:
        self._marked_s: dict[tuple[int, str], tuple[float, float]] = {}
        """By address and channel, when it was first and last marked as failed."""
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

    def _judge(self) -> CodesVerdict:
        active = max(_total(self.state.codes), self._count or 0)
        if active or self._count is not None:
            return CodesVerdict(bool(active or _total(self.state.sensors)), active)
        if _total(self.state.sensors):
            return CodesVerdict(True, None)
        lately = "" if self._counted_s == -inf else f" for {LIST_HOLDS_S:g} s"
        return CodesVerdict(None, None, reason=f"no control unit has listed its trouble codes{lately}")

    def _take(self, report: Report, now_s: float) -> Iterator[Event]:
        address = report.address
        if report.codes is not None:
            yield from self._take_codes(address, report.codes)
        for name, has_failed in report.failed_channels.items():
            if not has_failed:
                self._marked_s.pop((address, name), None)
                if episode := self.state.sensors.get(address, {}).pop(name, None):
                    yield SensorBack(id=episode, sensor=name, address=address)
            elif name not in self.state.sensors.get(address, ()):
                first_s, last_s = self._marked_s.get((address, name), (now_s, now_s))
                first_s = first_s if now_s - last_s <= MAX_PAUSE_IN_FAILURE_S else now_s
                self._marked_s[address, name] = first_s, now_s
                if now_s - first_s >= FAILED_AFTER_S and _total(self.state.sensors) < MAX_OPEN:
                    episode = self.state.sensors.setdefault(address, {})[name] = self._new_id()
                    yield SensorFailed(id=episode, sensor=name, address=address)

    def _take_codes(self, address: int, codes: Sequence[str]) -> Iterator[Event]:
        ids = self.state.codes.pop(address, {})
        for code in sorted(ids.keys() - codes):
            yield _about(TroubleCodeCleared, ids.pop(code), address, code)
        room = MAX_OPEN - _total(self.state.codes) - len(ids)
        for code in [code for code in codes if code not in ids][:room]:
            ids[code] = self._new_id()
            yield _about(TroubleCode, ids[code], address, code)
        if ids:
            self.state.codes[address] = ids


def _total(by_address: dict[int, dict[str, str]]) -> int:
    return sum(map(len, by_address.values()))


def _about(kind: type[TroubleCode | TroubleCodeCleared], episode: str, address: int, code: str) -> Event:
    spn, is_j1939, fmi = code.partition("/")
    if is_j1939:
        return kind(id=episode, address=address, spn=int(spn), fmi=int(fmi), code=None)
    return kind(id=episode, address=address, spn=None, fmi=None, code=code)
