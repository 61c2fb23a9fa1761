"""Fewer rows from many, where all of them would be slow and add nothing."""

import math
from typing import Any

from numpy.typing import NDArray

from firmware_bridge.frames import Floats


def subsample(rows: NDArray[Any], count: int) -> NDArray[Any]:
    """Take at most `count` rows, evenly spaced from the first."""
    return rows[:: math.ceil(len(rows) / count)]


def blocks_of(values: Floats, frames: int) -> Floats:
    """Reshape rows to be indexed by block, frame and column. Frames that do not fill a last block are dropped."""
    return values[: len(values) // frames * frames].reshape(-1, frames, values.shape[1])


def in_pieces(rows: NDArray[Any], count: int) -> list[NDArray[Any]]:
    """Split the rows into pieces of at most `count`, which bounds the memory that working on one takes."""
    return [rows[start : start + count] for start in range(0, len(rows), count)]
