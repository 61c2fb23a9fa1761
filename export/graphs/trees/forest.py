"""Trees in one form, whichever library grew them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_bridge.frames import Floats

Floats32 = NDArray[np.float32]
Indices = NDArray[np.intp]
LEAF = -1


@dataclass(frozen=True)
class Tree:
    """Each array has an entry for each node. The root is node 0, and children stand after their parent."""

    left: Indices
    """Where a value at or under the threshold goes. LEAF at a leaf."""
    right: Indices
    column: Indices
    threshold: Floats32
    missing_goes_left: NDArray[np.bool_]
    value: Floats
    """What a leaf adds to each of the forest's outputs."""
    cover: Floats
    """The weight of the training rows that reached the node."""

    @property
    def splits(self) -> Indices:
        return np.flatnonzero(self.left != LEAF)


@dataclass(frozen=True)
class Forest:
    """Each output is its intercept, plus the value of the leaf that a float32 row reaches in each tree."""

    trees: tuple[Tree, ...]
    intercept: Floats


def float32_at_or_below(thresholds: ArrayLike) -> Floats32:
    """Thresholds that split float32 values as these do. The nearest float32 would not, where it is the larger."""
    largest = np.finfo(np.float32).max
    exact = np.clip(np.asarray(thresholds, np.float64), -largest, largest)
    nearest = exact.astype(np.float32)
    return np.where(nearest > exact, float32_below(nearest), nearest)


def last_float64_rounding_to(thresholds: Floats32) -> Floats:
    """Thresholds that split float64 values as these split them once rounded, which saves a graph the rounding."""
    halfway = (thresholds.astype(np.float64) + float32_above(thresholds)) / 2
    return np.where(halfway.astype(np.float32) > thresholds, np.nextafter(halfway, -np.inf), halfway)


def float32_below(values: Floats32) -> Floats32:
    with np.errstate(over="ignore"):
        return np.nextafter(values, np.float32(-np.inf))


def float32_above(values: Floats32) -> Floats32:
    with np.errstate(over="ignore"):
        return np.nextafter(values, np.float32(np.inf))
