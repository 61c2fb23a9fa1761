"""Road as short straight pieces, which is the one form that routes and the user's roads are compared in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from export.survey.route import in_space_m, lengths
from firmware_bridge.frames import Floats
from firmware_bridge.places import METRES_PER_DEGREE

PIECE_M = 20.0
_JOINED_DEG = 1e-4  # A vehicle's fix wanders this far while it stands.
_AT_ONCE = 50_000


def offsets_m(ends: Floats) -> Floats:
    """How far north and east each piece's end is from its start."""
    north, east = ((ends[:, 1] - ends[:, 0] + 180) % 360 - 180).T
    return np.asarray(METRES_PER_DEGREE * np.c_[north, east * np.cos(np.radians(ends[:, 0, 0]))])


@dataclass(frozen=True)
class Pieces:
    ends: Floats
    """For each piece, the latitude and longitude of its start and of its end."""
    lengths_m: Floats

    @classmethod
    def joined(cls, parts: Sequence["Pieces"]) -> "Pieces":
        ends = np.concatenate([np.empty((0, 2, 2)), *(part.ends for part in parts)])
        return cls(ends, np.concatenate([[], *(part.lengths_m for part in parts)]))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Pieces":
        return Pieces(self.ends[which], self.lengths_m[which])

    def km(self, which: NDArray[np.bool_] | slice = slice(None)) -> float:
        return float(self.lengths_m[which].sum()) / 1000

    def batches(self, first: int = 0) -> Iterator[slice]:
        return (slice(start, start + _AT_ONCE) for start in range(first, len(self), _AT_ONCE))

    def middles_m(self) -> Floats:
        return np.asarray(in_space_m(self.ends).reshape(-1, 2, 3).mean(axis=1))

    def keys_m(self, crossing_m: float) -> Floats:
        """Each piece's middle, and two more coordinates that put pieces at right angles `crossing_m` apart.

        The angle is doubled, so that both directions along a street are the same.
        """
        north, east = (offsets := offsets_m(self.ends)).T
        scale = crossing_m / 2 / np.maximum(lengths(offsets) ** 2, 1e-6)
        return np.column_stack([self.middles_m(), scale * (north**2 - east**2), scale * 2 * north * east])

    def lines(self, labels: NDArray[Any]) -> Iterator[tuple[slice, Floats]]:
        """Yield each run of pieces that follow on and share a label, with its points."""
        apart = np.abs(self.ends[1:, 0] - self.ends[:-1, 1]).max(axis=1, initial=0) > _JOINED_DEG
        starts = np.flatnonzero(apart | (labels[1:] != labels[:-1])) + 1
        for start, stop in pairwise([0, *starts.tolist(), len(self)] if len(self) else []):
            yield slice(start, stop), np.concatenate([self.ends[start : start + 1, 0], self.ends[start:stop, 1]])
