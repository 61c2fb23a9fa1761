"""What a failing sensor, or a leak, does to one column."""

from typing import Literal

import numpy as np

from firmware_bridge.frames import Floats

SensorFaultKind = Literal["bias", "drift", "stuck", "noise", "plume"]

_PLUME_HALF_WIDTH_SD = 3.0  # A plume's window ends where it has fallen to about 1% of its peak.


def distort(values: Floats, kind: SensorFaultKind, size: float, rng: np.random.Generator) -> Floats:
    """One column over a fault's whole window, as a new array. Missing values stay missing.

    `size` is in the column's own unit: the offset of a bias, what a drift reaches on the last row, the standard
    deviation of noise, or the peak of a plume on the middle row. A stuck sensor repeats its first reading.
    """
    rows = np.arange(len(values), dtype=np.float64)
    match kind:
        case "bias":
            return values + size
        case "drift":
            return values + size * (rows + 1) / len(rows)
        case "noise":
            return values + rng.normal(0.0, abs(size), len(rows))
        case "plume":
            middle = len(rows) // 2
            return values + size * np.exp(-0.5 * ((rows - middle) * _PLUME_HALF_WIDTH_SD / max(middle, 1)) ** 2)
        case "stuck":
            missing = np.isnan(values)
            return np.where(missing, np.nan, next(iter(values[~missing]), np.nan))
