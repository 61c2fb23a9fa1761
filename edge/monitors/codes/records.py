"""What the codes monitor gives out. All the troubles of one control unit are events of one alarm."""

from typing import ClassVar

from edge.scoring.alarms import Finding
from edge.scoring.records import UnaskedVerdict


class CodesVerdict(UnaskedVerdict, gc=False):
    active: int | None
    """How many trouble codes there are."""
    reason: str | None = None


class UnitFinding(Finding, kw_only=True):
    """The base of a unit's findings. A plain one says that a lamp has come on or that a code comes and goes."""

    closing_event = "trouble_code_cleared"
    subject_fields: ClassVar[tuple[str, ...]] = ("address",)

    event: str = "trouble_update"
    address: int
    bus: str | None = None
    lamps: tuple[str, ...] | None = None
    troubles: tuple[str, ...] = ()
    """All that the unit has open, in words and numbers."""
    what: str = ""
    """The trouble that this event is about."""

    def describe(self) -> str:
        lit = f"; lamps: {', '.join(self.lamps).replace('_', ' ')}" if self.lamps else ""
        others = f"; {len(self.troubles)} open in all" * (len(self.troubles) > 1)
        return f"{self.event.replace('_', ' ')}: {self.what}, from address {self.address}{lit}{others}"


class TroubleCode(UnitFinding, kw_only=True):
    subject_fields = ("address", "spn", "fmi", "code")

    event: str = "trouble_code"
    spn: int | None = None
    fmi: int | None = None
    code: str | None = None
    occurrences: int | None = None


class SensorFailed(UnitFinding, kw_only=True):
    closing_event = "fault_cleared"
    subject_fields = ("rule", "sensor", "address")

    event: str = "fault_raised"
    rule: str = "sensor_error"
    sensor: str
