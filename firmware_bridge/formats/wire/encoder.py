"""Frames to bytes of the `binary` protocol, as the C encoder writes them, and alarm states for the way back."""

import math
import struct
from collections.abc import Collection, Mapping, Sequence

from firmware_bridge.formats.wire.packets import (
    ALARM_HEADER,
    DATA_HEADER,
    DELIMITER,
    NO_TIME,
    SEQ_MASK,
    VERSION,
    AlarmState,
    Kind,
    seal,
)
from firmware_bridge.formats.wire.schema import Field, Schema, ValueType

FRAMES_PER_ANNOUNCEMENT_PART = 4
ALARM_HOLDS_MS = 5_000
"""Firmware believes a state for this long, so one should be sent about every second."""

_F32_MAX = 3.4028234663852886e38


class WireEncoder:
    """An encoder plays one device. It announces all its channels first, then repeats a part every few frames."""

    def __init__(self, fields: Sequence[Field], stream_id: int = 0, first_seq: int = 0) -> None:
        """Raises FormatError for channels that the format cannot carry."""
        self.seq = first_seq
        self._schema = Schema([field.describe() for field in fields])
        self._stream_id = stream_id
        self._parts = self._schema.announcement()
        self.preamble = b"".join(self._parts)
        self._pack = struct.Struct("<" + "".join(field.type.code for field in fields)).pack
        self._plain = all(field.type == ValueType.F64 and not field.decimals for field in fields)
        self._frames_sent = 0

    def encode(self, values: Sequence[float], time_s: float | None = None) -> bytes:
        """Return a frame, after any announcement that is due. NaN is missing, and so is what a type cannot hold."""
        return self.announcement_due() + self.frame(values, time_s)

    def announcement_due(self) -> bytes:
        """Return the bytes that go before the next frame."""
        turn, frames_since = divmod(self._frames_sent, FRAMES_PER_ANNOUNCEMENT_PART)
        if frames_since:
            return b""
        if turn:
            return self._parts[(turn - 1) % len(self._parts)]
        return DELIMITER + b"".join(self._schema.announcement(starting=True))  # The delimiter ends any boot banner.

    def frame(self, values: Sequence[float], time_s: float | None = None) -> bytes:
        """Return the next data packet alone."""
        time_us = NO_TIME if time_s is None else round(time_s * 1e6)
        header = DATA_HEADER.pack(VERSION, Kind.DATA, self._schema.layout_id, self._stream_id, self.seq, time_us)
        self.seq = (self.seq + 1) & SEQ_MASK
        self._frames_sent += 1
        return seal(header + self._pack(*(values if self._plain else map(_as_sent, self._schema.fields, values))))


def _as_sent(field: Field, value: float) -> float:
    scaled = value * 10.0**field.decimals
    missing = field.type.missing
    if missing is None:
        return scaled if field.type == ValueType.F64 or abs(scaled) <= _F32_MAX else math.nan
    lowest, highest = (0, missing - 1) if missing > 0 else (missing + 1, -missing - 1)
    number = int(scaled + math.copysign(0.5, scaled)) if math.isfinite(scaled) else missing
    return number if lowest <= number <= highest else missing


def worst_alarm(alarms: Collection[bool | None]) -> bool | None:
    """The whole is in alarm if any part is, and healthy only if it has parts and all are. Otherwise it is unknown."""
    return any(alarms) or (None if None in alarms or not alarms else False)


def encode_alarm_state(alarms: Mapping[str, bool | None], holds_ms: int = ALARM_HOLDS_MS) -> bytes:
    """Return the packets that tell firmware the vehicle's state and then each monitor's. None means unknown."""
    states = {None: AlarmState.UNKNOWN, False: AlarmState.OK, True: AlarmState.ALARM}
    return DELIMITER + b"".join(
        seal(ALARM_HEADER.pack(VERSION, Kind.ALARM, states[alarm], holds_ms) + name.encode())
        for name, alarm in [("", worst_alarm(alarms.values())), *alarms.items()]
    )
