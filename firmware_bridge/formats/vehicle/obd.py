"""OBD-II: the built-in parameters, and the control units' messages as an ELM327 prints them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from firmware_bridge.formats.vehicle import channels as vehicle
from firmware_bridge.frames import Channel

CURRENT_DATA, STORED_CODES = 0x41, 0x43
"""These bytes begin the answers to mode 01 and to mode 03."""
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
_OLDER_LINE = re.compile(rb"(?:4[18]6B|[89AB][0-9A-F]F1)([0-9A-F]{2})((?:[0-9A-F]{2})+)[0-9A-F]{2}")
_BARE_LINE = re.compile(rb"4[13](?:[0-9A-F]{2})+")  # Some copies of the chip show no headers.
_SINGLE, _FIRST, _CONSECUTIVE = range(3)


def messages(reply: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each whole message with its sender's address. Echoes and remarks such as SEARCHING... are passed over."""
    unfinished: dict[int, tuple[int, bytes]] = {}
    for line in reply.upper().translate(None, b" \0").splitlines():
        if found := _CAN_LINE.fullmatch(line):
            address, frame = int(found[1] or found[2], 16), bytes.fromhex(found[3].decode())
            size, data = unfinished[address] = _with_frame(unfinished.get(address), frame)
            if 0 < size <= len(data):
                del unfinished[address]
                yield address, data[:size]
        elif found := _OLDER_LINE.fullmatch(line):
            yield int(found[1], 16), bytes.fromhex(found[2].decode())
        elif _BARE_LINE.fullmatch(line):
            yield 0, bytes.fromhex(line.decode())


def _with_frame(so_far: tuple[int, bytes] | None, frame: bytes) -> tuple[int, bytes]:
    """Add a frame of ISO 15765 to a message's size and its bytes so far. A frame out of turn ends the message."""
    kind, number = divmod(frame[0], 16)
    if kind == _SINGLE:
        return number, frame[1:]
    if kind == _FIRST:
        return number << 8 | frame[1], frame[2:]
    if kind == _CONSECUTIVE and so_far and number * 7 % 112 == (len(so_far[1]) + 1) % 112:
        return so_far[0], so_far[1] + frame[1:]
    return 0, b""


def reading(message: bytes) -> tuple[Channel, float] | None:
    """Decode an answer to mode 01."""
    parameter = PARAMETERS.get(message[1]) if len(message) > 2 else None
    if parameter is None or len(message) < 2 + parameter.size_bytes:
        return None
    raw = int.from_bytes(message[2 : 2 + parameter.size_bytes])
    return parameter.channel, round(raw * parameter.scale + parameter.offset, 3)


def supported(message: bytes) -> set[int]:
    """Return the parameters that an answer to one of `LISTS_OF_SUPPORTED` names."""
    bits = int.from_bytes(message[2:6].ljust(4, b"\0"))
    return {message[1] + place for place in range(1, 33) if bits >> 32 - place & 1}


def trouble_codes(message: bytes) -> list[str]:
    """Decode an answer to mode 03. On CAN a count stands before the codes, and on older buses zeros follow them."""
    pairs = [int.from_bytes(message[at : at + 2]) for at in range(2 - len(message) % 2, len(message), 2)]
    return [f"{'PCBU'[pair >> 14]}{pair & 0x3FFF:04X}" for pair in pairs if pair]
