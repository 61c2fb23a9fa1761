"""The times that a vehicle drove past a place, counted from its track, and what it read on each."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from export.survey.route import DrivenRoute, in_space_m, lengths
from export.survey.trace import Sighting, Trace
from export.times import calendar_time
from firmware_bridge.frames import Floats

PASS_WITHIN_M = 30.0
_REACH_M = 90.0  # A leak's plumes can lie up to this far from it.
_TURN_M = 15.0  # A change of this much in the distance to a place is more than a fix's error.
_MILESTONE_M = 5.0
_FAINT_SHARE_OF_THRESHOLD = 0.5
_SAME_MOMENT_S = 5.0
_NEW_PASS_WITHOUT_ROUTE_S = 600.0


@dataclass
class Pass:
    time_s: float | None
    """The vehicle was nearest to the place at this time, which is None if the log has no dates."""
    close: bool = True
    """This is False for a pass along another street, which counts only because the plume reached that far."""
    sightings: list[Sighting] = field(default_factory=list)
    """The plumes that were driven through."""
    faint: bool = False
    """CH4 rose and fell at the place, by too little for a plume."""
    in_other_plume: bool = False
    """CH4 was elevated at the place, by a plume that peaked elsewhere."""
    is_cut: bool = False
    """A dropout hid a part of its plume."""
    trusted: bool = True
    """Only a good drive can show that a leak has gone."""

    @property
    def seen(self) -> bool:
        return self.faint or bool(self.sightings)

    @property
    def area_ppm_m(self) -> float:
        """Wind breaks a plume into pieces, which a fast analyser tells apart and a slow one does not."""
        return sum(sighting.plume.area_ppm_m or 0.0 for sighting in self.sightings)


def passes_at(
    traces: Sequence[Trace], positions: Floats, sightings: Mapping[int, Mapping[int, Sequence[Sighting]]]
) -> list[list[Pass]]:
    """Every analyser's passes of each position. `sightings` are by the index of their trace, then of their position."""
    centres_m = in_space_m(positions)
    passes: list[list[Pass]] = [[] for _ in centres_m]
    for index, trace in enumerate(traces if len(centres_m) else ()):
        counter, own = _PassCounter(DrivenRoute(trace)), sightings.get(index, {})
        for place in {*counter.in_reach(centres_m), *own}:
            passes[place] += counter.passes(centres_m[place], own.get(place, ()))
    return passes


class _PassCounter:
    """One route, as evenly spaced points (milestones), so that neither a stop nor a slow logger changes the count."""

    def __init__(self, route: DrivenRoute) -> None:
        self._trace, self._blind, self._elevated = route.trace, route.trace.blind, route.trace.elevated
        self._dropped = route.trace.marked("ch4_dropout")
        milestones_m = np.arange(0.0, route.steps_m.sum() - 1e-3, _MILESTONE_M)
        steps, self._points_m = route.along(route.steps_m, milestones_m, "right")
        self._rows_before, self._rows_after = route.rows[steps], route.rows[steps + 1]
        self._standing = np.zeros(len(route.trace), bool)
        self._standing[route.rows[~route.moving]] = True
        self._index = KDTree(self._points_m, balanced_tree=False, compact_nodes=False)

    def in_reach(self, centres_m: Floats) -> list[int]:
        distances_m, _ = self._index.query(centres_m, distance_upper_bound=_REACH_M)
        return list(map(int, np.flatnonzero(distances_m < np.inf)))

    def passes(self, centre_m: Floats, sightings: Sequence[Sighting]) -> Iterator[Pass]:
        """Every pass of a place. `sightings` are this route's plumes that belong to it, in order."""
        approaches = list(self._approaches(centre_m))
        first_rows = np.array([self._rows_before[milestones[0]] for milestones, _ in approaches])
        met: list[list[Sighting]] = [[] for _ in approaches]
        off_route: list[Sighting] = []
        for sighting in sightings:
            index = -1 if sighting.peak_row is None else int(first_rows.searchsorted(sighting.peak_row, "right")) - 1
            (met[index] if index >= 0 else off_route).append(sighting)
        for (milestones, distances_m), plumes in zip(approaches, met, strict=True):
            if counted := self._pass(milestones, distances_m, plumes):
                yield counted
        yield from _passes_by_time([sighting for sighting in off_route if sighting.moving])

    def _approaches(self, centre_m: Floats) -> Iterator[tuple[NDArray[np.intp], Floats]]:
        """Yield each run of milestones that nears the place and then leaves it, with their distances from it."""
        if not (found := self._index.query_ball_point(centre_m, _REACH_M, return_sorted=True)):
            return
        near = np.array(found)
        distances_m = lengths(self._points_m[near] - centre_m)
        left = np.flatnonzero(np.diff(near, prepend=-2, append=-2) != 1).tolist()
        for start, stop in pairwise(left):
            turns = [start + turn for turn in _turns_back(distances_m[start:stop].tolist())]
            for first, end in pairwise([start, *turns, stop]):
                yield near[first:end], distances_m[first:end]

    def _pass(self, milestones: NDArray[np.intp], distances_m: Floats, plumes: Sequence[Sighting]) -> Pass | None:
        """Return None if the approach is no evidence: it was too far off, blind or cut short, or met gas at a stop."""
        nearest_m = distances_m.min()
        time_s = self._trace.time_at(self._rows_after[milestones[distances_m.argmin()]])
        close = bool(nearest_m <= PASS_WITHIN_M)
        if driven_through := [sighting for sighting in plumes if sighting.moving]:
            is_cut = bool(self._dropped[self._rows(milestones[distances_m <= nearest_m + _TURN_M])].any())
            return Pass(time_s, close, driven_through, is_cut=is_cut)
        if plumes or not close or min(distances_m[0], distances_m[-1]) < nearest_m + _TURN_M:
            return None
        beside = self._rows(milestones[distances_m <= PASS_WITHIN_M])
        is_blind = (self._blind[beside] | self._dropped[beside]).any()
        if is_blind or np.ptp(self._trace.clock_s[beside]) > _NEW_PASS_WITHOUT_ROUTE_S:
            return None
        if self._elevated[beside].any():
            return Pass(time_s, in_other_plume=True)
        faint = self._rose_faintly(self._rows(milestones), beside)
        return Pass(time_s, faint=faint, trusted=self._trace.quality == "good")

    def _rows(self, milestones: NDArray[np.intp]) -> slice:
        return slice(self._rows_before[milestones[0]], self._rows_after[milestones[-1]] + 1)

    def _rose_faintly(self, whole: slice, beside: slice) -> bool:
        """Whether CH4 peaked above the background and the air on both sides, which drift and a plume's tail do not."""
        ch4_ppm, background_ppm = self._trace.column("ch4_ppm"), self._trace.column("background_ppm")
        rise = np.where(self._standing[beside], 0.0, ch4_ppm[beside] / background_ppm[beside] - 1)
        enough = _FAINT_SHARE_OF_THRESHOLD * self._trace.threshold
        if not np.fmax.reduce(rise) > enough:
            return False
        peak = beside.start + int(np.nanargmax(rise))
        sides = slice(whole.start, peak + 1), slice(peak, whole.stop)
        sides_ppm = max(ch4_ppm[side][np.isfinite(background_ppm[side])].min() for side in sides)
        return bool(ch4_ppm[peak] > sides_ppm * (1 + enough))


def _turns_back(distances_m: Sequence[float]) -> Iterator[int]:
    """Yield each index at which a vehicle that had gone by the place turned towards it again."""
    nearest_m, farthest = math.inf, None
    for index, distance_m in enumerate(distances_m):
        if farthest is None:
            nearest_m = min(nearest_m, distance_m)
            if distance_m > max(nearest_m + _TURN_M, PASS_WITHIN_M):
                farthest = index
        elif distance_m > distances_m[farthest]:
            farthest = index
        elif distance_m < distances_m[farthest] - _TURN_M:
            yield farthest
            nearest_m, farthest = distance_m, None


def _passes_by_time(sightings: Sequence[Sighting]) -> list[Pass]:
    """Group plumes into passes by their times alone, since no frames are left to show the route."""
    passes: list[Pass] = []
    for sighting in sightings:
        start_s = sighting.plume.start
        if not passes or abs((start_s or 0) - (passes[-1].sightings[-1].plume.end or 0)) > _NEW_PASS_WITHOUT_ROUTE_S:
            passes.append(Pass(calendar_time(start_s)))
        passes[-1].sightings.append(sighting)
    return passes


def distinct(passes: Iterable[Pass]) -> list[Pass]:
    """Two analysers on one car, or a log and a snapshot of it, make one pass. The one that saw more is kept."""
    kept: list[Pass] = []
    for one in sorted(passes, key=lambda one: one.time_s or 0):
        if kept and _are_one(kept[-1], one):
            kept[-1] = max(kept[-1], one, key=_gas_seen)
        else:
            kept.append(one)
    return kept


def _gas_seen(one: Pass) -> tuple[float, ...]:
    return one.area_ppm_m, len(one.sightings), one.faint, one.in_other_plume, one.trusted


def _are_one(earlier: Pass, later: Pass) -> bool:
    if not earlier.time_s or not later.time_s or later.time_s - earlier.time_s > _SAME_MOMENT_S:
        return False
    vehicles = {one.sightings[0].vehicle for one in (earlier, later) if one.sightings}
    return len(vehicles - {None}) < 2
