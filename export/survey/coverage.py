"""How often each stretch of road was passed, and which of the user's roads are still to drive."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from export.survey.passes import PASS_WITHIN_M
from export.survey.pieces import PIECE_M, Pieces
from export.survey.roads import Roads
from export.survey.route import DrivenRoute, in_space_m, positions_of
from export.survey.trace import Trace
from firmware_bridge.frames import Floats

Passed = Literal["none", "blind", "one", "two or more"]
PASSED: tuple[Passed, ...] = get_args(Passed)
_BLIND, _ONE = 1, 2

_SAME_ROAD_M = 19.0  # This is under a piece's length, so that a piece is never taken for its neighbour.
_ON_THEIR_ROAD_M = 25.0
_CROSSING_M = 35.0  # This is over both distances above, so that driving across a street does not cover it.
_NEW_PASS_AFTER_M = 2.5 * PIECE_M
_SAME_SPOT_M = 5.0
_HASH_FACTORS = np.array([73_856_093, 19_349_663_011, 83_492_791_000_003, 2_654_435_761, 805_459_861])
_DRAWN_WITHIN_DEG = 2e-5
_PIECES_AT_ONCE = 50_000
_DISTRICT_GRID = 300


class Stretch(NamedTuple):
    passes: Passed
    street: str
    length_m: float
    lat_lon: Floats


class _Driven(NamedTuple):
    pieces: Pieces
    blind: NDArray[np.bool_]
    odometer_m: Floats
    """Each break in the route adds to this, so that the pieces on its two sides are never one pass."""


class PassedRoad:
    """Pieces of road, and how often each has been passed so far."""

    def __init__(self, pieces: Pieces, reach_m: float) -> None:
        self.pieces, self._reach_m = Pieces.joined([]), reach_m
        self.passed = np.empty(0, np.uint8)
        """Indices into `PASSED`."""
        self._first_m = np.empty(0)
        self.extend(pieces)

    def extend(self, pieces: Pieces) -> None:
        self.pieces = Pieces.joined([self.pieces, pieces]) if len(self.pieces) else pieces
        self.passed = np.append(self.passed, np.zeros(len(pieces), np.uint8))
        self._first_m = np.append(self._first_m, np.full(len(pieces), np.inf))

    def count(self, driven: _Driven, keys: KDTree, start: int = 0) -> NDArray[np.bool_]:
        """Count a stretch of driving for the pieces from `start` on. Returns which of its own pieces passed any."""
        is_on_road = np.zeros(len(driven.pieces), bool)
        for batch in self.pieces.batches(start):
            own_keys = KDTree(self.pieces[batch].keys_m(_CROSSING_M), balanced_tree=False)
            pairs = own_keys.sparse_distance_matrix(keys, self._reach_m, output_type="ndarray")
            pieces, passed, first_m = pairs["i"], self.passed[batch], self._first_m[batch]
            seeing, at_m = ~driven.blind[pairs["j"]], driven.odometer_m[pairs["j"]]
            np.minimum.at(first_m, pieces[seeing], at_m[seeing])
            is_again = at_m - first_m[pieces] > 2 * self._reach_m + PIECE_M  # One pass is out of reach by then.
            np.maximum.at(passed, pieces, np.where(seeing, _ONE + is_again, _BLIND).astype(np.uint8))
            is_on_road[pairs["j"]] = True
        return is_on_road

    def km(self, at_least: Passed = "none") -> float:
        return self.pieces.km(self.passed >= PASSED.index(at_least))

    def stretches(self, wanted: Sequence[Passed], roads: Roads | None = None) -> Iterator[Stretch]:
        """Give `roads` if these pieces are the user's roads, so that each stretch has its street's name."""
        labels = self.passed + len(PASSED) * roads.name_indices if roads else self.passed
        for run, lat_lon in self.pieces.lines(labels):
            if (passes := PASSED[self.passed[run.start]]) in wanted:
                simple = shapely.simplify(shapely.linestrings(lat_lon), _DRAWN_WITHIN_DEG, preserve_topology=False)
                street = roads.names[roads.name_indices[run.start]] if roads else ""
                length_m = round(1000 * self.pieces.km(run), 1)
                yield Stretch(passes, street, length_m, shapely.get_coordinates(simple).round(6))


class Coverage:
    def __init__(self, drives: Sequence[Trace], roads: Roads | None) -> None:
        self.road, self.roads = PassedRoad(Pieces.joined([]), _SAME_ROAD_M), roads
        """`road` is the distinct road that was driven."""
        self.theirs = PassedRoad(roads.pieces, _ON_THEIR_ROAD_M) if roads and len(roads.pieces) else None
        self.surveyed_km = self.blind_km = 0.0
        for driven in _stretches_of_driving(drives):
            self.surveyed_km += driven.pieces.km(~driven.blind)
            self.blind_km += driven.pieces.km(driven.blind)
            keys, known = KDTree(driven.pieces.keys_m(_CROSSING_M), balanced_tree=False), len(self.road.pieces)
            is_new = ~self.road.count(driven, keys) & _first_visits(keys.data, driven.odometer_m)
            self.road.extend(driven.pieces[is_new])
            self.road.count(driven, keys, known)
            if self.theirs:
                self.theirs.count(driven, keys)
        self.share: float | None = None
        """The share of the user's roads that had a pass, or else that of their district's area."""
        self.to_drive_km: float | None = None
        if theirs := self.theirs:
            self.share = round(theirs.km("one") / theirs.km(), 4)
            self.to_drive_km = round(theirs.km() - theirs.km("one"), 3)
        elif roads and roads.district:
            self.share = round(_share_of_area(roads.district, self.road.pieces[self.road.passed >= _ONE]), 4)

    def still_to_drive(self) -> Iterator[Stretch]:
        """The user's roads that had no pass, or without those, the road that was only driven blind."""
        return self.theirs.stretches(PASSED[:_ONE], self.roads) if self.theirs else self.road.stretches(["blind"])

    def stretches(self) -> Iterator[Stretch]:
        """The user's roads that were not reached, and then all that was driven."""
        if self.theirs:
            yield from self.theirs.stretches(["none"], self.roads)
        yield from self.road.stretches(PASSED)


def _stretches_of_driving(drives: Sequence[Trace]) -> Iterator[_Driven]:
    """Short drives are taken together, since each stretch is compared with all of the road."""
    parts: list[_Driven] = []
    odometer_m = 0.0
    for trace in drives:
        parts.append(_driven(DrivenRoute(trace), odometer_m))
        odometer_m = parts[-1].odometer_m.max(initial=odometer_m)
        if trace is drives[-1] or sum(len(part.pieces) for part in parts) >= _PIECES_AT_ONCE:
            pieces, blind, odometers_m = zip(*parts, strict=True)
            yield _Driven(Pieces.joined(pieces), np.concatenate(blind), np.concatenate(odometers_m))
            parts = []


def _driven(route: DrivenRoute, from_m: float) -> _Driven:
    steps_m, blind = route.surveyed_steps()
    if not len(kept := np.flatnonzero(steps_m)):
        return _Driven(Pieces.joined([]), np.empty(0, bool), np.empty(0))
    along_m = np.cumsum(steps_m)
    breaks = np.linalg.norm(route.points_m[kept[1:]] - route.points_m[kept[:-1] + 1], axis=1) > PIECE_M
    changes_m = along_m[kept[:-1][breaks | np.diff(blind[kept])]]
    cuts_m = np.unique(np.concatenate([np.arange(0.0, along_m[-1], PIECE_M), changes_m, along_m[-1:]]))
    steps, starts_m = route.along(steps_m, cuts_m[:-1], "right")
    _, ends_m = route.along(steps_m, cuts_m[1:], "left")
    pieces = Pieces(positions_of(np.stack([starts_m, ends_m], axis=1)), np.diff(cuts_m))
    after_break = np.isin(cuts_m[:-1], np.r_[0.0, along_m[kept[:-1][breaks]]])
    return _Driven(pieces, blind[steps], from_m + np.cumsum(pieces.lengths_m + after_break * 2 * _NEW_PASS_AFTER_M))


def _first_visits(keys_m: Floats, odometer_m: Floats) -> NDArray[np.bool_]:
    """Find the pieces that no earlier pass came near. Each spot is thinned to one, to keep the pairs few."""
    spots = (keys_m // _SAME_SPOT_M).astype(np.int64) @ _HASH_FACTORS
    firsts = np.sort(np.unique(spots, return_index=True)[1])
    tree = KDTree(keys_m[firsts], balanced_tree=False, leafsize=32)
    pairs = firsts[tree.query_pairs(_SAME_ROAD_M, output_type="ndarray")]
    is_first = np.zeros(len(keys_m), bool)
    is_first[firsts] = True
    is_first[pairs[np.diff(odometer_m[pairs])[:, 0] > _NEW_PASS_AFTER_M, 1]] = False
    return is_first


def _share_of_area(district: shapely.Geometry, surveyed: Pieces) -> float:
    west, south, east, north = district.bounds
    lon, lat = np.meshgrid(np.linspace(west, east, _DISTRICT_GRID), np.linspace(south, north, _DISTRICT_GRID))
    inside_m = in_space_m(np.stack([lat, lon], axis=-1)[shapely.contains_xy(district, lon, lat)])
    reached = KDTree(surveyed.middles_m()).query(inside_m, distance_upper_bound=PASS_WITHIN_M)[0] < np.inf
    return float(reached.sum() / max(len(reached), 1))
