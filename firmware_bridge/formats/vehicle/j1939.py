"""SAE J1939: what an id means, the built-in signals, the values that are no reading, and trouble codes."""

import math
from typing import NamedTuple

from firmware_bridge.formats.vehicle import channels as vehicle
from firmware_bridge.frames import Channel

MAX_ID = 0x1FFF_FFFF
ACTIVE_TROUBLE_CODES = 65226
"""This parameter group is known as DM1."""
FAILED = math.inf
"""A signal whose sensor has failed has this value. One that is merely not available is NaN."""
LAMPS = ("malfunction", "red_stop", "amber_warning", "protect")
TRAILER_ADDRESSES = range(168, 208)
"""Each of five trailers has eight addresses."""
TRAILER_ABS = 61441, 60
"""This group has two bits here that are 0 or 1 only while a trailer's ABS is heard."""

_FIRST_BROADCAST_FORMAT = 0xF0
_HIGHEST_READING, _ERROR = 0xFA, 0xFE  # These are compared with a value's top byte.
_NO_CODE = (0, 0x7FFFF)


class Signal(NamedTuple):
    channel: Channel
    first_bit: int
    bits: int
    scale: float = 1.0
    offset: float = 0.0

    def read(self, payload: bytes) -> float:
        if self.first_bit + self.bits > 8 * len(payload):
            return math.nan
        raw = int.from_bytes(payload, "little") >> self.first_bit & (1 << self.bits) - 1
        return no_reading(raw, self.bits) or round(raw * self.scale + self.offset, 6)

    def write(self, value: float, payload: int) -> int:
        """Return the payload, as a number, with this value in it."""
        raw, mask = round((value - self.offset) / self.scale), (1 << self.bits) - 1
        return payload & ~(mask << self.first_bit) | raw << self.first_bit


# The keys are parameter groups. Where two give the same channel, the earlier is preferred.
SIGNALS: dict[int, tuple[Signal, ...]] = {
    61444: (Signal(vehicle.ENGINE_SPEED, 24, 16, 0.125), Signal(vehicle.ENGINE_TORQUE, 16, 8, 1, -125)),  # EEC1
    61443: (Signal(vehicle.ENGINE_LOAD, 16, 8), Signal(vehicle.ACCELERATOR_PEDAL, 8, 8, 0.4)),  # EEC2
    65262: (  # ET1
        Signal(vehicle.COOLANT_TEMPERATURE, 0, 8, 1, -40),
        Signal(vehicle.FUEL_TEMPERATURE, 8, 8, 1, -40),
        Signal(vehicle.OIL_TEMPERATURE, 16, 16, 1 / 32, -273),
    ),
    65263: (Signal(vehicle.FUEL_PRESSURE, 0, 8, 4), Signal(vehicle.OIL_PRESSURE, 24, 8, 4)),  # EFL/P1
    65266: (Signal(vehicle.FUEL_RATE, 0, 16, 0.05), Signal(vehicle.THROTTLE, 48, 8, 0.4)),  # LFE1
    65276: (Signal(vehicle.FUEL_LEVEL, 8, 8, 0.4),),  # DD1
    61450: (Signal(vehicle.AIR_FLOW, 16, 16, 0.05 / 3.6),),  # EGF1
    65270: (  # IC1
        Signal(vehicle.BOOST_PRESSURE, 8, 8, 2),
        Signal(vehicle.INTAKE_TEMPERATURE, 16, 8, 1, -40),
        Signal(vehicle.EXHAUST_TEMPERATURE, 40, 16, 1 / 32, -273),
    ),
    65269: (  # AMB
        Signal(vehicle.BAROMETRIC_PRESSURE, 0, 8, 0.5),
        Signal(vehicle.AMBIENT_TEMPERATURE, 24, 16, 1 / 32, -273),
    ),
    65271: (Signal(vehicle.BATTERY_VOLTAGE, 32, 16, 0.05), Signal(vehicle.BATTERY_VOLTAGE, 48, 16, 0.05)),  # VEP1
    65253: (Signal(vehicle.ENGINE_HOURS, 0, 32, 0.05),),  # HOURS
    65265: (  # CCVS
        Signal(vehicle.VEHICLE_SPEED, 8, 16, 1 / 256),
        Signal(vehicle.BRAKE_SWITCH, 28, 2),
        Signal(vehicle.PARKING_BRAKE, 2, 2),
    ),
    65132: (Signal(vehicle.VEHICLE_SPEED, 48, 16, 1 / 256),),  # TCO1
    65217: (Signal(vehicle.ODOMETER, 0, 32, 0.005),),  # VDHR
    65248: (Signal(vehicle.ODOMETER, 32, 32, 0.125),),  # VD
    61441: (Signal(vehicle.BRAKE_SWITCH, 6, 2), Signal(vehicle.BRAKE_PEDAL, 8, 8, 0.4)),  # EBC1
    65198: (  # AIR1
        Signal(vehicle.AIR_SUPPLY, 0, 8, 8),
        Signal(vehicle.AIR_PARKING, 8, 8, 8),
        Signal(vehicle.AIR_CIRCUIT_1, 16, 8, 8),
        Signal(vehicle.AIR_CIRCUIT_2, 24, 8, 8),
        Signal(vehicle.AIR_AUXILIARY, 32, 8, 8),
        Signal(vehicle.AIR_SUSPENSION, 40, 8, 8),
        Signal(vehicle.AIR_COMPRESSOR, 48, 2),
    ),
    65274: (Signal(vehicle.AIR_CIRCUIT_1, 8, 8, 4), Signal(vehicle.AIR_CIRCUIT_2, 16, 8, 4)),  # B
}


def is_broadcast(can_id: int) -> bool:
    return can_id >> 16 & 0xFF >= _FIRST_BROADCAST_FORMAT


def group_of(can_id: int) -> int:
    """Return the parameter group number (PGN), which leaves out the priority, the sender and any receiver."""
    return can_id >> 8 & (0x3FFFF if is_broadcast(can_id) else 0x3FF00)


def id_of(group: int, address: int) -> int:
    """Return the id of a group from this sender, at the usual priority."""
    return 0x1800_0000 | (group & 0x3FFFF) << 8 | address


def no_reading(raw: int, bits: int) -> float | None:
    """Return FAILED or NaN for the values at the top of a signal's range, which are marks and not measurements."""
    if bits >= 8:
        top = raw >> bits - 8
        return None if top <= _HIGHEST_READING else FAILED if top == _ERROR else math.nan
    return {1: math.nan, 2: FAILED}.get((1 << bits) - raw) if bits > 1 else None


def trouble_codes(payload: bytes) -> dict[str, int | None] | None:
    """Return each code as SPN/FMI, with how often it has occurred. A message that is too short gives None."""
    fields = [payload[start : start + 4] for start in range(2, len(payload) - 3, 4)]  # The lamps come first.
    codes = [(low | middle << 8 | high >> 5 << 16, high & 0x1F, count & 0x7F) for low, middle, high, count in fields]
    found = {f"{spn}/{fmi}": count if count < 0x7F else None for spn, fmi, count in codes if spn not in _NO_CODE}
    return found if fields else None


def lamps(payload: bytes) -> tuple[str, ...] | None:
    """Return the lamps that a list of trouble codes has lit, or None if its unit has none."""
    states = [payload[0] >> shift & 3 for shift in (6, 4, 2, 0)]
    lit = tuple(name for name, state in zip(LAMPS, states, strict=True) if state == 1)
    return lit if min(states) < 2 else None
