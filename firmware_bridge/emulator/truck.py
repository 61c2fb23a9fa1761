"""A made-up truck's J1939 bus, with an air system that can leak or charge slowly.

The numbers are plausible and seeded. They are no evidence of how the checks or a model do on a real truck.
"""

import gzip
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from firmware_bridge.files import atomic_write, write_file
from firmware_bridge.formats.vehicle import channels as vehicle
from firmware_bridge.formats.vehicle import j1939
from firmware_bridge.frames import Channel

START_S = 1_741_597_200.0
_KPA_A_PSI = 6.895
_CUT_IN_KPA, _CUT_OUT_KPA = 720.0, 870.0
_IDLE_RPM = 650.0
_ADDRESSES = {61444: 0, 65265: 0, 65198: 48}  # The engine sends two groups, and the air supply's unit one.
_BRAKES_ADDRESS = 11
_TRUCKS, _TRIPS_A_TRUCK, _DAY_S = 32, 4, 86_400


class Action(NamedTuple):
    """What the driver does for a second."""

    rpm: float = 0.0
    speed_kmh: float = 0.0
    is_braking: bool = False


@dataclass
class Truck:
    leak_psi_per_min: float = 0.3
    """Full tanks leak at this rate. A leak slows as they empty."""
    charge_kpa_per_s: float = 5.0
    """The compressor charges at this rate at 1,200 rpm."""
    kpa: float = 820.0
    says_when_charging: bool = False
    time_s: float = START_S
    _is_charging: bool = False
    _was_braking: bool = False

    def frames(self, actions: Iterable[Action]) -> Iterator[bytes]:
        """Yield lines of candump. Each message comes once a second, where a real bus repeats some a hundred times."""
        for rpm, speed_kmh, is_braking in actions:
            self._is_charging = rpm > 0 and self.kpa < (_CUT_OUT_KPA if self._is_charging else _CUT_IN_KPA)
            self.kpa += self._is_charging * self.charge_kpa_per_s * rpm / 1200
            self.kpa -= self.leak_psi_per_min * _KPA_A_PSI / 60 * self.kpa / _CUT_OUT_KPA
            self.kpa *= 0.97 if is_braking and not self._was_braking else 1.0
            self._was_braking = is_braking
            values = {
                vehicle.ENGINE_SPEED: rpm,
                vehicle.VEHICLE_SPEED: speed_kmh,
                vehicle.BRAKE_SWITCH: is_braking,
                vehicle.AIR_CIRCUIT_1: self.kpa,
                vehicle.AIR_CIRCUIT_2: self.kpa * 1.005,
            } | ({vehicle.AIR_COMPRESSOR: self._is_charging} if self.says_when_charging else {})
            yield b"".join(frame(self.time_s, group, address, values) for group, address in _ADDRESSES.items())
            self.time_s += 1


def frame(time_s: float, group: int, address: int, values: Mapping[Channel, float]) -> bytes:
    """Return a built-in message as a line of candump. Its other signals are not available."""
    payload = 2**64 - 1
    for signal in j1939.SIGNALS[group]:
        if signal.channel in values:
            payload = signal.write(values[signal.channel], payload)
    return _line(time_s, group, address, payload.to_bytes(8, "little"))


def _trouble_code(time_s: float, address: int, spn: int, fmi: int) -> bytes:
    """Return a unit's only active code, which has occurred once and lights the amber lamp."""
    payload = bytes([0x04, 0xFF, spn & 0xFF, spn >> 8 & 0xFF, spn >> 16 << 5 | fmi, 1, 0xFF, 0xFF])
    return _line(time_s, j1939.ACTIVE_TROUBLE_CODES, address, payload)


def _line(time_s: float, group: int, address: int, payload: bytes) -> bytes:
    return b"(%.6f) can0 %08X#%016X\n" % (time_s, j1939.id_of(group, address), int.from_bytes(payload))


def parked(seconds: int) -> list[Action]:
    return [Action()] * seconds


def driving(seconds: int, rng: random.Random) -> list[Action]:
    """Drive from stop to stop, at a pace that differs from trip to trip."""
    actions, longest_run_s = list[Action](), rng.randint(40, 200)
    while len(actions) < seconds:
        speed_kmh, rpm = rng.uniform(30, 85), rng.uniform(1100, 1500)
        actions += [Action(rpm, speed_kmh)] * rng.randint(20, longest_run_s)
        actions += [Action(900, speed_kmh / 2, True)] * 4 + [Action(_IDLE_RPM)] * rng.randint(2, 15)
    return actions[:seconds]


def write_faulty_log(path: Path, duration_s: int) -> None:
    """Write a truck that is parked with a fast leak, and with a broken wire to a wheel's speed sensor."""
    truck = Truck(leak_psi_per_min=5)
    with atomic_write(path) as file:
        for second in truck.frames(parked(duration_s)):
            file.write(second + _trouble_code(truck.time_s, _BRAKES_ADDRESS, spn=789, fmi=5))


def write_fleet(folder: Path, seed: int = 0) -> None:
    """Write `trucks/` with a log for each, the workshop's `findings.csv`, and a slow leak in `new-truck.log`."""
    rng, findings = random.Random(seed), ["truck,class"]
    (folder / "trucks").mkdir(parents=True, exist_ok=True)
    for number in range(1, _TRUCKS + 1):
        leaks, is_weak, name = number % 4 == 3, number % 8 == 0, f"truck-{number:02}"
        leak_psi_per_min = rng.uniform(1.2, 3.0) if leaks else rng.uniform(0.1, 0.7)
        truck = Truck(leak_psi_per_min, rng.uniform(1.0, 2.0) if is_weak else rng.uniform(4.0, 6.0))
        trips = [_trip(truck, day, rng.randint(320, 480), rng) for day in range(_TRIPS_A_TRUCK)]
        write_file(folder / "trucks" / f"{name}.log.gz", gzip.compress(b"".join(trips), compresslevel=1, mtime=0))
        findings.append(f"{name},{'pos' if leaks or is_weak else 'neg'}")
    write_file(folder / "findings.csv", "".join(f"{line}\n" for line in findings).encode())
    write_file(folder / "new-truck.log", _trip(Truck(leak_psi_per_min=1.7), _TRIPS_A_TRUCK, 400, rng))


def _trip(truck: Truck, day: int, driving_s: int, rng: random.Random) -> bytes:
    """The driver waits with the key on before a trip, for the leak-down check, and again after it."""
    truck.time_s = START_S + day * _DAY_S
    return b"".join(truck.frames([*parked(135), *driving(driving_s, rng), *parked(70)]))
