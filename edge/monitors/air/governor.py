"""Learning where a truck's governor cuts out, and finding a charge that never gets there.

Flat pressure proves nothing, since a tight truck may not charge for an hour. But only the compressor can raise the
pressure, and with sound tanks it does so briskly. A slow rise shows it at work against a leak that nearly matches it.
"""

import math
from collections import deque

import msgspec

from edge.monitors.air.records import Measurement, Moment

LIMIT_MINUTES = 15.0
_MEAN_OF_S = 30.0
_RISE_KPA, _RISE_WITHIN_MEANS = 20.0, 20
_BRISK_KPA_A_MINUTE = 45.0  # The law's slowest compressor gives 140 at working speed.
_JUMP_WITHIN_S = 20.0
_NEAR_KPA = 45.0
_LEAST_CHARGE_KPA = 70.0
_SLOW_RISES_THAT_PROVE = 3
_EVIDENCE_KEPT_S = 3600.0
_HOLD_MINUTES = 20.0
_CYCLES_KEPT, _CYCLES_TO_KNOW = 30, 5


class Governor(msgspec.Struct):
    cut_outs_kpa: list[float] = []
    slowest_fall_kpa_a_minute: float | None = None
    """Between two charges, pressure has never fallen more slowly than this."""

    @property
    def cut_out_kpa(self) -> float | None:
        """The median of the recent cut-outs, once there are enough."""
        cycles = len(self.cut_outs_kpa)
        return sorted(self.cut_outs_kpa)[cycles // 2] if cycles >= _CYCLES_TO_KNOW else None

    def learn(self, cut_out_kpa: float) -> None:
        self.cut_outs_kpa = [*self.cut_outs_kpa, round(cut_out_kpa)][-_CYCLES_KEPT:]


class EndlessCharge:
    """It works on means of half a minute, which hide a reading's steps and an air dryer's ripple."""

    def __init__(self) -> None:
        self.is_labouring = False
        """The compressor is taken to be at work, though the pressure may not be rising."""
        self._restart()

    def _restart(self) -> None:
        self._readings: deque[tuple[float, float]] = deque()
        self._total_kpa = self._count = self._mean_due_s = 0.0
        self._has_jumped = False
        self._means: deque[float] = deque(maxlen=_RISE_WITHIN_MEANS)
        self._last_means: deque[float] = deque(maxlen=3)
        self._slow_rises_s: list[float] = []
        self._rose_from_kpa = 0.0
        self._charge: tuple[float, float] | None = None
        self._charged: tuple[float, float] | None = None
        self._said_charging_s: float | None = None
        self._full_charges = 0

    def step(self, now: Moment, kpa: float, governor: Governor, *, may_charge: bool) -> Measurement | None:
        if not may_charge or not now.step_s:
            self._restart()
            return None
        if not math.isnan(now.compressor):
            return self._follow_compressor_signal(now, kpa, governor)
        readings = self._readings
        readings.append((now.at_s, kpa))
        while now.at_s - readings[0][0] > _JUMP_WITHIN_S:
            readings.popleft()
        self._has_jumped |= kpa - readings[0][1] >= _RISE_KPA
        self._total_kpa, self._count = self._total_kpa + kpa, self._count + 1
        if now.at_s < self._mean_due_s:
            return None
        mean_kpa, self._total_kpa, self._count = self._total_kpa / self._count, 0.0, 0.0
        self._mean_due_s = now.at_s + _MEAN_OF_S - 0.5
        return self._take_mean(now.at_s, mean_kpa, max(each for _, each in readings), governor)

    def _follow_compressor_signal(self, now: Moment, kpa: float, governor: Governor) -> Measurement | None:
        """Where the truck says that it is charging, nothing need be inferred."""
        began_s = self._said_charging_s
        if now.compressor >= 0.5:
            self._said_charging_s = now.at_s if began_s is None else began_s
            self._rose_from_kpa = min(self._rose_from_kpa, kpa) if began_s is not None else kpa
            return _measured(now.at_s - self._said_charging_s, has_ended=False)
        self._said_charging_s, self.is_labouring = None, False
        if began_s is None or kpa - self._rose_from_kpa < _LEAST_CHARGE_KPA:
            return None
        governor.learn(kpa)
        return _measured(now.at_s - began_s, has_ended=True)

    def _take_mean(self, now_s: float, kpa: float, peak_kpa: float, governor: Governor) -> Measurement | None:
        self._last_means.append(kpa)
        is_strong = kpa - self._last_means[0] >= _BRISK_KPA_A_MINUTE
        is_brisk, self._has_jumped = is_strong or self._has_jumped, False
        if is_brisk:
            low_kpa, top_kpa = self._charge or (min(self._last_means), kpa)
            self._learn_fall(now_s, low_kpa, governor)
            self._charge, self._charged = (low_kpa, max(top_kpa, peak_kpa)), None
            self._means.clear()
            return None
        if self._charge:
            (low_kpa, top_kpa), self._charge = self._charge, None
            return self._end_charge(now_s, low_kpa, top_kpa, governor)
        self._means.append(kpa)
        if kpa - min(self._means) >= _RISE_KPA:
            self._slow_rises_s.append(now_s)
            self._rose_from_kpa, self._full_charges = min(self._means), 0
            self._means.clear()
            self._means.append(kpa)
        return self._judge(now_s, kpa, governor)

    def _learn_fall(self, now_s: float, low_kpa: float, governor: Governor) -> None:
        if self._charged and not self._slow_rises_s and now_s > self._charged[0]:
            fall = max(60 * (self._charged[1] - low_kpa) / (now_s - self._charged[0]), 0.0)
            slowest = governor.slowest_fall_kpa_a_minute
            governor.slowest_fall_kpa_a_minute = round(fall if slowest is None else min(fall, slowest), 2)

    def _end_charge(self, now_s: float, low_kpa: float, top_kpa: float, governor: Governor) -> Measurement | None:
        """A leak lets the pressure recover briskly from a dip too, so only a charge that gets to the top is a pass."""
        self._charged, cut_out_kpa = (now_s, top_kpa), governor.cut_out_kpa
        if top_kpa - low_kpa < _LEAST_CHARGE_KPA:
            return None
        self._full_charges += 1
        is_at_top = cut_out_kpa is not None and top_kpa >= cut_out_kpa - _NEAR_KPA
        # With no history, a charge of twice the least stands for one to the top. A cut-out may also have moved.
        if is_at_top or self._full_charges > 1 or (cut_out_kpa is None and top_kpa - low_kpa > 2 * _LEAST_CHARGE_KPA):
            self._slow_rises_s, self.is_labouring = [], False
            governor.learn(top_kpa)
            return Measurement("endless_charge", 0.0, LIMIT_MINUTES, True)
        return None

    def _judge(self, now_s: float, kpa: float, governor: Governor) -> Measurement | None:
        rises_s = self._slow_rises_s = [each for each in self._slow_rises_s if now_s - each < _EVIDENCE_KEPT_S]
        cut_out_kpa, began_s = governor.cut_out_kpa, None
        is_short = cut_out_kpa is not None and kpa < cut_out_kpa - _NEAR_KPA
        if len(rises_s) >= _SLOW_RISES_THAT_PROVE or (rises_s and is_short and kpa > self._rose_from_kpa):
            began_s = rises_s[0]
        elif self._charged and cut_out_kpa is not None and self._charged[1] < min(governor.cut_outs_kpa) - _NEAR_KPA:
            # A cut-out may move, so short means below any that was seen. Such a charge has still ended, if the
            # pressure then falls as it does between this truck's charges.
            minutes, slowest = (now_s - self._charged[0]) / 60, governor.slowest_fall_kpa_a_minute or 0.0
            is_held = self._charged[1] - kpa + _RISE_KPA < slowest * minutes / 3
            began_s = self._charged[0] if is_held and minutes >= _HOLD_MINUTES else None
        measured = None if began_s is None else _measured(now_s - began_s, has_ended=False)
        self.is_labouring |= measured is not None
        return measured


def _measured(seconds: float, *, has_ended: bool) -> Measurement | None:
    minutes = round(seconds / 60, 1)
    is_news = has_ended or minutes > LIMIT_MINUTES
    return Measurement("endless_charge", minutes, LIMIT_MINUTES, has_ended) if is_news else None
