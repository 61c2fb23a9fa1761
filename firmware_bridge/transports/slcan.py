"""A serial CAN adapter that speaks Lawicel's protocol (slcan), opened only in a way that is known to be silent."""

import re
import select
import time
from collections import deque
from typing import NamedTuple

from firmware_bridge.can_lines import DAMAGED_LINE, SLCAN_STAMPS_WRAP_MS
from firmware_bridge.transports.bus import BusPort, why_no_frames_at
from firmware_bridge.transports.serial_port import SerialPort
from firmware_bridge.transports.transport import Address, LineSettings, NotSilentError, PortError

BITRATES = {
    10_000: b"S0",
    20_000: b"S1",
    50_000: b"S2",
    100_000: b"S3",
    125_000: b"S4",
    250_000: b"S5",
    500_000: b"S6",
    1_000_000: b"S8",
}
USUAL_BITRATES = (250_000, 500_000)
"""These are tried in turn until frames come. An adapter that only listens disturbs no bus at the wrong one."""
OPEN_AGAIN_AFTER_S = 2.0
"""After this much silence the adapter is set up again, because one that lost its power has forgotten its settings."""
GLANCE_S = 0.3
"""Once one bitrate has worked, the others get only this long, so that little is missed when the key is turned."""

# The groups are a frame's id, its length, and its bytes with any stamp. A damaged frame leaves them empty.
_FRAME = re.compile(rb"(?<![^\r\n\a])(?:(?:T([0-9A-Fa-f]{8})|t([0-9A-Fa-f]{3}))([0-8])([0-9A-Fa-f]*)|[Tt][^\r]*)\r")
_DIGITS = {b"%d" % size: 2 * size for size in range(9)} | {b"": 1}
_STAMP_DIGITS = 4
_FRAMES_TO_LOSE_STAMPS = 5  # After stamped frames, this many with no stamp are taken to be cut.
_LONGEST_LINE_BYTES = 256
_MOST_ANSWER_BYTES = 1024
_ACCEPTED = re.compile(rb"(?<![^\r\a])\r\Z")  # An empty line is Lawicel's yes, and a bell is its no.


class _Firmware(NamedTuple):
    sign: bytes
    """The firmware's answer to `V` holds these bytes."""
    listen: bytes | None
    """These commands open the adapter in silence. Some firmware has none that do."""
    acknowledge: bytes = b"M0\rO"


_LAWICEL = _Firmware(b"", b"L", b"O")
"""Any adapter is first taken for Lawicel's. One that does not know `L` stays closed."""
_OTHER_FIRMWARE = (
    _Firmware(b"normaldotcom/canable", None),  # The stock CANable takes `M1`, and opens in normal mode all the same.
    _Firmware(b"+Board: ", b"M1\rO"),  # This is Elmue's CANable 2.5.
    _Firmware(b"WeAct Studio", b"M1\rO"),
)


class SlcanPort(BusPort):
    """Frames are timed by the adapter's stamps if it is set to give them, and otherwise by their arrival."""

    def __init__(self, address: Address, line: LineSettings) -> None:
        if line.bitrate not in (None, *BITRATES):
            raise PortError(f"Port {address} has no bitrate of {line.bitrate}. Give one of {[*BITRATES]}.")
        self._address, self._may_acknowledge = address, line.may_acknowledge
        self._serial = SerialPort(Address(address.rpartition("://")[2]), line)
        self.descriptor, self.is_connected = self._serial.descriptor, False
        self._bitrates = deque([line.bitrate] if line.bitrate else USUAL_BITRATES)
        self._heard_bitrate: int | None = None
        self._firmware, self._unfinished = _LAWICEL, b""
        self._stamp_ms: int | None = None
        self._time_ms, self._stamps_due, self._heard_s = 0, 0, 0.0
        self._open(time.monotonic())

    def close(self) -> None:
        self._serial.offer(b"C\r")
        self._serial.close()

    def _open(self, now_s: float) -> None:
        commands = self._firmware.acknowledge if self._may_acknowledge else self._firmware.listen
        if commands is None:
            raise NotSilentError(
                self._address, "its stock CANable firmware has no silent mode", "Flash it with candleLight firmware."
            )
        self._serial.offer(b"\rC\rV\r%s\r%s\r" % (BITRATES[self._bitrates[0]], commands))
        self._opened_s, self._answers = now_s, b""

    def _receive(self, now_s: float) -> bytes:
        if select.select([self.descriptor], (), (), 0)[0]:
            data = self._unfinished + (new := self._serial.read())
            self._unfinished = data[data.rfind(b"\r") + 1 :][-_LONGEST_LINE_BYTES:]
            if self._heard_bitrate is None or self._heard_s < self._opened_s:
                self._take_answers(new, now_s)
            if frames := _FRAME.findall(data):
                self.is_connected, self._heard_bitrate = True, self._bitrates[0]
                return self._lines(frames, now_s)
        patience_s = OPEN_AGAIN_AFTER_S if self._heard_bitrate in (None, self._bitrates[0]) else GLANCE_S
        if now_s - max(self._opened_s, self._heard_s) >= patience_s:
            self._explain_silence()
            self._bitrates.rotate()
            self._open(now_s)
        return b""

    def _take_answers(self, data: bytes, now_s: float) -> None:
        self._answers = (self._answers + data)[-_MOST_ANSWER_BYTES:]
        firmware = next((each for each in _OTHER_FIRMWARE if each.sign in self._answers), self._firmware)
        if firmware is not self._firmware:
            self._firmware = firmware
            self._open(now_s)

    def _explain_silence(self) -> None:
        """Raises NotSilentError for an adapter that answers, and has not taken the command to listen."""
        is_open = self._heard_bitrate or self._may_acknowledge or self._firmware is not _LAWICEL
        if self._answers and not is_open and not _ACCEPTED.search(self._answers):
            raise NotSilentError(
                self._address, "its firmware has no silent mode that is known", "Use firmware that takes `L`."
            )
        self.is_connected = True
        self.why_silent = "The adapter does not answer. Check that it speaks slcan, and its --baud."
        if self._answers:
            self.why_silent = why_no_frames_at(self._bitrates)

    def _lines(self, frames: list[tuple[bytes, bytes, bytes, bytes]], now_s: float) -> bytes:
        if now_s - self._heard_s > SLCAN_STAMPS_WRAP_MS / 2000:  # The stamps may have wrapped meanwhile.
            self._stamp_ms = None
        self._heard_s, arrival_s, lines = now_s, time.time(), []
        on_arrival = b"(%.6f) can %%s#%%s\n" % arrival_s
        for extended_id, standard_id, size, digits in frames:
            spare_digits = len(digits) - _DIGITS[size]
            if not spare_digits and self._stamps_due <= 0:
                lines.append(on_arrival % (extended_id or standard_id, digits))
            elif spare_digits == _STAMP_DIGITS:
                self._stamps_due = _FRAMES_TO_LOSE_STAMPS
                time_s = self._time_of(int(digits[-_STAMP_DIGITS:], 16), arrival_s)
                lines.append(b"(%.3f) can %s#%s\n" % (time_s, extended_id or standard_id, digits[:-_STAMP_DIGITS]))
            else:
                self._stamps_due -= 1
                lines.append(DAMAGED_LINE)
        return b"".join(lines)

    def _time_of(self, stamp_ms: int, arrival_s: float) -> float:
        if self._stamp_ms is None:
            self._time_ms = round(1000 * arrival_s)
        else:
            self._time_ms += (stamp_ms - self._stamp_ms) % SLCAN_STAMPS_WRAP_MS
        self._stamp_ms = stamp_ms
        return self._time_ms / 1000
