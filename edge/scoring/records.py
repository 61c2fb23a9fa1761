"""What the pipeline gives out: a record for each frame, and events."""

import functools
import math
from collections.abc import Callable
from typing import Literal, get_args

import msgspec

Phase = Literal["open", "update", "close"]
Severity = Literal["urgent", "service", "note"]
"""Act now; plan a visit; or call nobody."""
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
ADVICE: dict[Severity, str] = {
    "urgent": "Stop when it is safe, and call the workshop",
    "service": "Tell the workshop, and plan a visit",
    "note": "Nothing needs doing unless it lasts or a lamp comes on",
}
"""This is for an alarm that has no advice of its own."""
Ending = Literal["passed", "gone", "person"]
"""The check passed; what was being checked is no longer there; or a person closed the alarm."""


class Verdict(msgspec.Struct, omit_defaults=True, gc=False):
    """One monitor's answer for one frame. Fields with defaults are written only when they are set.

    One that is unknown, and no other, says why in a `reason`.
    """

    @property
    def alarm(self) -> bool | None:
        """Whether this needs attention, or None when that is not known."""
        raise NotImplementedError

    @property
    def is_waiting(self) -> bool:
        """Whether it is unknown for a reason that is to be expected, such as a stated settling time."""
        return False

    @property
    def longest_wait_s(self) -> float:
        """How long that may go on. Only a wait that has no limit is left out of a release's trial."""
        return math.inf if self.is_waiting else 0.0


class FaultVerdict(Verdict, gc=False):
    fault: bool | None

    @property
    def alarm(self) -> bool | None:
        return self.fault


class UnaskedVerdict(FaultVerdict, gc=False):
    """For a monitor that runs unasked. Many vehicles never send what it reads, and are not blind for that."""

    @property
    def is_waiting(self) -> bool:
        return self.fault is None


class Unscored(Verdict):
    """In place of the verdict of a monitor that failed. It says so in both ways that readers look for."""

    level: str
    fault: None
    reason: str

    @property
    def alarm(self) -> None:
        return None


class FrameRecord(msgspec.Struct, tag_field="type", tag="frame", gc=False):
    """The fields that every frame has. `frame_record_type` adds a verdict for each monitor."""

    source: str
    seq: int
    time: float | None
    bundle: str | None


class Event(msgspec.Struct, tag_field="type", tag="event", kw_only=True):
    """Something that happened. Each kind is a subclass that gives `event` its name and adds fields.

    The pipeline fills in the fields here.
    """

    event: str
    id: str = ""
    source: str | None = None
    monitor: str | None = None
    seq: int | None = None
    time: float | None = None
    bundle: str | None = None

    @property
    def wants_clip(self) -> bool:
        """Whether the frames around it are worth keeping as evidence."""
        return False

    def describe(self) -> str:
        """What happened, in a few words for a person."""
        return self.event.replace("_", " ")


class AlarmEvent(Event, kw_only=True):
    """One step in the life of an alarm. All its steps share an `id`."""

    phase: Phase = "open"
    severity: Severity = "service"
    title: str = ""
    advice: str = ""
    detail: str = ""
    """The figures, in words."""
    count: int = 1
    """How often the condition has come since the alarm opened."""
    check: str = ""
    """The check that failed, as a path such as `fault/leak_down/air_supply`. A pass of a path covers all below it."""
    ended_by: Ending | msgspec.UnsetType = msgspec.UNSET


Record = FrameRecord | Event

encode_lines = msgspec.json.Encoder().encode_lines


@functools.lru_cache(maxsize=64)
def frame_record_type(monitor_names: tuple[str, ...]) -> Callable[..., FrameRecord]:
    """The record type that takes, after the common fields, one verdict for each of these monitors."""
    keys = {f"verdict_{index}": name for index, name in enumerate(monitor_names)}
    return msgspec.defstruct(  # type: ignore[return-value]
        "FrameRecord", [(field, Verdict) for field in keys], bases=(FrameRecord,), rename=keys
    )


def verdicts_of(frame: FrameRecord) -> dict[str, Verdict]:
    """A frame's verdicts, by monitor."""
    fields = zip(frame.__struct_encode_fields__, msgspec.structs.astuple(frame), strict=True)
    return {name: value for name, value in fields if isinstance(value, Verdict)}
