"""Trees in one form, whichever library grew them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_bridge.frames import Floats

Floats32 = NDArray[np.float32]
Cuts = NDArray[Any]
"""Thresholds and rows are float32, or float64 for trees that were grown on float64 rows."""
Indices = NDArray[np.intp]
LEAF = -1


@dataclass(frozen=True)
class Tree:
    """Each array has an entry for each node. The root is node 0, and children stand after their parent."""

    left: Indices
    """A value at or under the threshold goes to this child. A leaf has LEAF here."""
    right: Indices
    column: Indices
    threshold: Cuts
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
    """Each output is its intercept, plus the value of the leaf that a row reaches in each tree."""

    trees: tuple[Tree, ...]
    intercept: Floats

    @property
    def precision(self) -> np.dtype[Any]:
        """What a row is rounded to before it meets the thresholds."""
        return np.result_type(np.float32, *{tree.threshold.dtype for tree in self.trees})

    def mixed(self, weights: Floats) -> "Forest":
        """Return a forest with one output, which is the weighted sum of this forest's outputs."""
        trees = tuple(replace(tree, value=tree.value @ weights[:, None]) for tree in self.trees)
        return Forest(trees, self.intercept @ weights[:, None])


def float32_at_or_below(thresholds: ArrayLike) -> Floats32:
    """Round thresholds down to float32. Rounding one up would send a float32 value down the other branch."""
    largest = np.finfo(np.float32).max
    exact = np.clip(np.asarray(thresholds, np.float64), -largest, largest)
    nearest = exact.astype(np.float32)
    return np.where(nearest > exact, next_below(nearest), nearest)


def last_float64_rounding_to(thresholds: Floats32) -> Floats:
    """Return thresholds that split float64 values as if they were first rounded to float32, which saves a Cast node."""
    halfway = (thresholds.astype(np.float64) + next_above(thresholds)) / 2
    return np.where(halfway.astype(np.float32) > thresholds, np.nextafter(halfway, -np.inf), halfway)


def next_below(values: Cuts) -> Cuts:
    with np.errstate(over="ignore"):
        return np.nextafter(values, np.float32(-np.inf))


def next_above(values: Cuts) -> Cuts:
    with np.errstate(over="ignore"):
        return np.nextafter(values, np.float32(np.inf))
