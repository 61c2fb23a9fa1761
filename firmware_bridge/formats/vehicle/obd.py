"""OBD-II: the built-in parameters, and the control units' messages as an ELM327 prints them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from firmware_bridge.formats.vehicle import channels as vehicle
from firmware_bridge.frames import Channel

CURRENT_DATA, STORED_CODES = 0x41, 0x43
"""These bytes begin the answers to mode 01 and to mode 03."""
REFUSAL = 0x7F
STATUS = 0x01
"""This parameter says how many codes are stored."""
LISTS_OF_SUPPORTED = (0x00, 0x20, 0x40)


class Parameter(NamedTuple):
    channel: Channel
    size_bytes: int
    scale: float = 1.0
    offset: float = 0.0


PERCENT = 100 / 255
FAST = {
    0x0C: Parameter(vehicle.ENGINE_SPEED, 2, 0.25),
    0x0D: Parameter(vehicle.VEHICLE_SPEED, 1),
    0x04: Parameter(vehicle.ENGINE_LOAD, 1, PERCENT),
    0x0B: Parameter(vehicle.MANIFOLD_PRESSURE, 1),
    0x10: Parameter(vehicle.AIR_FLOW, 2, 0.01),
    0x11: Parameter(vehicle.THROTTLE, 1, PERCENT),
    0x49: Parameter(vehicle.ACCELERATOR_PEDAL, 1, PERCENT),
    0x5E: Parameter(vehicle.FUEL_RATE, 2, 0.05),
}
SLOW = {
    0x05: Parameter(vehicle.COOLANT_TEMPERATURE, 1, 1, -40),
    0x0A: Parameter(vehicle.FUEL_PRESSURE, 1, 3),
    0x0F: Parameter(vehicle.INTAKE_TEMPERATURE, 1, 1, -40),
    0x2F: Parameter(vehicle.FUEL_LEVEL, 1, PERCENT),
    0x33: Parameter(vehicle.BAROMETRIC_PRESSURE, 1),
    0x42: Parameter(vehicle.BATTERY_VOLTAGE, 2, 0.001),
    0x46: Parameter(vehicle.AMBIENT_TEMPERATURE, 1, 1, -40),
    0x5C: Parameter(vehicle.OIL_TEMPERATURE, 1, 1, -40),
}
PARAMETERS = FAST | SLOW
"""The keys are the parameters' numbers (PIDs) in mode 01."""

_CAN_LINE = re.compile(rb"(?:(7E[89A-F])|18DAF1([0-9A-F]{2}))((?:[0-9A-F]{2}){2,8})")
_OLDER_LINE = re.compile(rb"(?:4[18]6B|[89AB][0-9A-F]F1)(?:[0-9A-F]{2}){2,}")
_BARE_LINE = re.compile(rb"(?:4[13]|7F)(?:[0-9A-F]{2})+")  # Some copies of the chip show no headers.
_NUMBERED_LINE = re.compile(rb"([0-9A-F]):((?:[0-9A-F]{2})+)")
_SIZE_LINE = re.compile(rb"0[0-9A-F]{2}")
_SINGLE, FIRST, CONSECUTIVE = range(3)
_OLDER_MESSAGE_BYTES = 7
PAGE_MASK = 0xFF_FFFF
"""On CAN, an answer's first three bytes give its size, its mode and its parameter."""


def is_answer(can_id: int) -> bool:
    return 0x7E8 <= can_id <= 0x7EF or can_id >> 8 == 0x18DAF1


def message_in(frame: bytes) -> bytes:
    """Return the message of a single frame. One of over seven bytes has its size in the second byte."""
    start = 2 if frame[:1] == b"\0" else 1
    size = frame[start - 1] if len(frame) > start else 0
    return frame[start : start + size] if size <= len(frame) - start else b""


def messages(reply: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each whole message with its sender's address. Echoes and remarks such as SEARCHING... are passed over."""
    unfinished: dict[int, tuple[int, bytes]] = {}
    for line in reply.upper().translate(None, b" \0").splitlines():
        if found := _CAN_LINE.fullmatch(line):
            address, frame = int(found[1] or found[2], 16), bytes.fromhex(found[3].decode())
            size, data = unfinished[address] = with_frame(unfinished.get(address), frame)
            if 0 < size <= len(data):
                del unfinished[address]
                yield address, data[:size]
        elif _OLDER_LINE.fullmatch(line):
            frame = bytes.fromhex(line.decode())
            if message := _older_message(frame):
                yield frame[2], message
        elif _BARE_LINE.fullmatch(line):
            yield 0, bytes.fromhex(line.decode())
        elif _SIZE_LINE.fullmatch(line):
            unfinished[0] = int(line, 16), b""
        elif found := _NUMBERED_LINE.fullmatch(line):
            size, data = unfinished[0] = _with_numbered(unfinished.get(0), int(found[1], 16), found[2])
            if 0 < size <= len(data):
                del unfinished[0]
                yield 0, data[:size]


def _older_message(frame: bytes) -> bytes:
    """Return what follows three bytes of header. Some copies of the chip leave out the checksum at the end."""
    if frame[0] & 0x80:  # ISO 14230 gives the size, in its first byte or else in a fourth.
        start = 3 if frame[0] & 0x3F else 4
        size = frame[0] & 0x3F or frame[3]
        return frame[start : start + size] if size <= len(frame) - start else b""
    message = frame[3:]
    if message[0] == STORED_CODES:  # It has whole codes of two bytes, so an odd byte is the checksum.
        return message[: len(message) - 1 + len(message) % 2]
    known = PARAMETERS.get(message[1]) if len(message) > 1 else None
    has_checksum = sum(frame[:-1]) % 256 == frame[-1] and not (known and len(message) == 2 + known.size_bytes)
    return (message[:-1] if has_checksum else message)[: 2 + known.size_bytes if known else _OLDER_MESSAGE_BYTES]


def _with_numbered(so_far: tuple[int, bytes] | None, number: int, digits: bytes) -> tuple[int, bytes]:
    """Add a line of a long reply that has no headers. Where its size is left out too, the count of codes gives it."""
    (size, data), part = so_far or (0, b""), bytes.fromhex(digits.decode())
    if not number and len(data) < 100:
        is_codes = part[0] == STORED_CODES and len(part) > 1
        return size if size and not data else 2 + 2 * part[1] if is_codes else 0, part
    return with_frame((size, data), bytes([CONSECUTIVE << 4 | number]) + part)


def with_frame(so_far: tuple[int, bytes] | None, frame: bytes) -> tuple[int, bytes]:
    """Add a frame of ISO 15765 to a message's size and its bytes so far. A frame out of turn ends the message."""
    kind, number = divmod(frame[0], 16)
    if kind == _SINGLE:
        return number, frame[1:]
    if kind == FIRST:
        return int.from_bytes(frame[:2]) & 0xFFF, frame[2:]
    if kind == CONSECUTIVE and so_far and number * 7 % 112 == (len(so_far[1]) + 1) % 112:
        return so_far[0], so_far[1] + frame[1:]
    return 0, b""


def readings(message: bytes) -> Iterator[tuple[Channel, float]]:
    """Decode an answer to mode 01, which on CAN may hold several parameters."""
    at = 1 if message[:1] == bytes([CURRENT_DATA]) else len(message)
    while at < len(message) and (parameter := PARAMETERS.get(message[at])):
        start, at = at + 1, at + 1 + parameter.size_bytes
        value = round(int.from_bytes(message[start:at]) * parameter.scale + parameter.offset, 3)
        lowest, highest = vehicle.POSSIBLE.get(parameter.channel, (value, value))
        if at <= len(message) and lowest <= value <= highest:
            yield parameter.channel, value


def supported(message: bytes) -> set[int]:
    """Return the parameters that an answer to one of `LISTS_OF_SUPPORTED` names."""
    bits = int.from_bytes(message[2:6].ljust(4, b"\0"))
    return {message[1] + place for place in range(1, 33) if bits >> 32 - place & 1}


def trouble_codes(message: bytes) -> list[str]:
    """Decode an answer to mode 03. On CAN a count stands before the codes, and on older buses zeros follow them."""
    pairs = [int.from_bytes(message[at : at + 2]) for at in range(2 - len(message) % 2, len(message), 2)]
    return [f"{'PCBU'[pair >> 14]}{pair & 0x3FFF:04X}" for pair in pairs if pair]
