"""Where a plume's methane comes from, by the ethane and CO2 that rise with it (Maazallahi and others 2020)."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from firmware_bridge.frames import Floats

Origin = Literal["gas", "biogenic", "combustion"]

GAS_ETHANE_PERCENT = (0.5, 10.0)
_EXHAUST_PPB_A_PPM = (0.02, 20.0)
_EXHAUST_R_SQUARED = 0.8

_MAX_LAG_S = 4.0
_MAX_LAGS_EACH_WAY = 10
_MIN_SAMPLES = 6
_MIN_ETHANE_NOISE_PPB = 0.1  # No analyser in a vehicle does better, whatever a few frames suggest.
_ETHANE_IN_PPM_BELOW = 0.2  # Clean air holds 0.5 ppb or more, so a column that stays under this is in ppm.
_STANDARD_ERRORS = 2.5  # This gives about 95%, allowing for a lag that was picked to fit.


class Signature(NamedTuple):
    origin: Origin | None = None
    ethane_percent: float | None = None
    """The slope of ethane on methane."""
    ethane_uncertainty_percent: float | None = None


class _Fit(NamedTuple):
    slope: float
    """This is the slope of the other gas on CH4."""
    r_squared: float
    noise: float
    ch4_spread_ppm: float
    """The root of the sum of squares about the mean. The slope's standard error is the noise over this."""


@np.errstate(all="ignore")  # Damaged readings overflow, and then give no fit.
def signature_of(samples: Floats, ethane_unit_known: bool) -> Signature:
    """Judge a plume's origin from the clock, CH4, ethane and CO2 of its frames and of the clean ones beside it."""
    clock_s, ch4_ppm, ethane, co2_ppm = samples
    if len(clock_s) < _MIN_SAMPLES:
        return Signature()
    period_s = max(float(clock_s[-1] - clock_s[0]) / (len(clock_s) - 1), 1e-3)
    reach = round(_MAX_LAG_S / period_s)
    lags = {round(reach * step / _MAX_LAGS_EACH_WAY) for step in range(-_MAX_LAGS_EACH_WAY, _MAX_LAGS_EACH_WAY + 1)}
    if not ethane_unit_known and _reads_like_ppm(ethane[ch4_ppm.argsort()[: len(ethane) // 4]]):
        ethane = 1000 * ethane

    with_co2 = _best_fit(ch4_ppm, co2_ppm, lags)
    exhaust = with_co2 is not None and _is_exhaust(with_co2)
    if not (fit := _best_fit(ch4_ppm, ethane, lags)):
        return Signature("combustion" if exhaust else None)
    error = max(fit.noise, _MIN_ETHANE_NOISE_PPB) / fit.ch4_spread_ppm
    return _judged(fit.slope / 10, _STANDARD_ERRORS * error / 10, exhaust)  # A ppb in a ppm is 0.1%.


def pooled(signatures: Sequence[Signature]) -> Signature:
    """Pool a leak's plumes. Their ratios are weighted by precision, and their scatter widens the uncertainty."""
    exhaust = 2 * sum(signature.origin == "combustion" for signature in signatures) > len(signatures)
    measured = [(percent, margin) for _, percent, margin in signatures if percent is not None and margin]
    if not measured:
        return Signature("combustion" if exhaust else None)
    percents, margins = np.array(measured).T
    weights = margins**-2.0
    percent = float(np.average(percents, weights=weights))
    scatter = _STANDARD_ERRORS**2 * float(weights @ (percents - percent) ** 2) / max(len(measured) - 1, 1)
    return _judged(percent, math.sqrt(max(scatter, 1.0) / weights.sum()), exhaust)


def _judged(percent: float, margin: float, exhaust: bool) -> Signature:
    """Ethane that says pipeline gas outranks CO2, which the traffic over a leak raises too."""
    lowest, highest = GAS_ETHANE_PERCENT
    origin: Origin | None = None
    if lowest <= percent - margin and percent <= highest:
        origin = "gas"
    elif exhaust or percent - margin > highest:
        origin = "combustion"
    elif abs(percent) + margin < lowest:
        origin = "biogenic"
    return Signature(origin, round(percent, 3), float(f"{margin:.2g}"))


def _reads_like_ppm(clean_air: Floats) -> bool:
    return bool(np.fmax.reduce(np.abs(clean_air)) < _ETHANE_IN_PPM_BELOW)


def _is_exhaust(with_co2: _Fit) -> bool:
    lowest, highest = _EXHAUST_PPB_A_PPM
    follows = with_co2.slope > 0 and with_co2.r_squared > _EXHAUST_R_SQUARED
    return follows and lowest <= 1000 * with_co2.r_squared / with_co2.slope <= highest


def _best_fit(ch4_ppm: Floats, other: Floats, lags: Iterable[int]) -> _Fit | None:
    """Gases are read in turn, or by two analysers, so one can lag the other. A column of zeros was not measured."""
    if not (np.abs(other) > 0).any():
        return None
    return max(_fits(ch4_ppm, other, lags), key=lambda fit: (fit.slope > 0, fit.r_squared), default=None)


def _fits(ch4_ppm: Floats, other: Floats, lags: Iterable[int]) -> Iterator[_Fit]:
    half_height_ppm = (ch4_ppm.max() + ch4_ppm.min()) / 2
    for lag in sorted(lags, key=abs):
        x, y = (ch4_ppm[: -lag or None], other[lag:]) if lag >= 0 else (ch4_ppm[-lag:], other[:lag])
        read = np.isfinite(y)
        x, y = x[read], y[read]
        if len(x) < _MIN_SAMPLES or x.max() < half_height_ppm:  # The plume itself must be among them.
            continue
        x, y = x - x.sum() / len(x), y - y.sum() / len(y)
        xx, xy, yy = float(x @ x), float(x @ y), float(y @ y)
        if 0 < xx * (1 + yy) < math.inf:
            explained = xy / xx * xy
            noise = math.sqrt(max(yy - explained, 0.0) / (len(x) - 2))
            yield _Fit(xy / xx, explained / yy if yy else 0.0, noise, math.sqrt(xx))
