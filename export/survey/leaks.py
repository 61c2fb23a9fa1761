"""Plumes grouped into leaks, which repeated passes verify (Weller, Yang and von Fischer 2019)."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from edge.monitors.methane.origin import Signature, pooled
from edge.monitors.methane.plumes import WIDEST_LEAK_M
from export.survey.passes import Pass, distinct, passes_at
from export.survey.route import in_space_m, positions_of
from export.survey.size import LeakSize, share_of_hits, size_of
from export.survey.trace import QUALITIES, Quality, Sighting, Trace
from firmware_bridge.frames import Floats

GROUP_RADIUS_M = 30.0
SAME_LEAK_M = 60.0
WORTH_A_VISIT_L_PER_MIN = 6.0
"""From this size a leak that is not verified ranks among those that are, by the low end of its range."""
_STEADY_SHARE = 0.2  # Gas on fewer of the passes than this has come from elsewhere, or come and gone.
_SAME_DAY_S = 12 * 3600.0
_DRIFT_FROM_FACTOR = 5.0
_SAME_SPOT_M = 4.0  # Plumes this close count as one spot, as pairing all those of a parked car would be too slow.
_METRES_A_PPM = 10.0  # This is a usual plume's area over its height. It weighs a plume that has no area.
_STANDING_WEIGHT = 1e-6  # Gas at a stop places a leak only if nothing else does.


@dataclass(eq=False)
class Leak:
    position: tuple[float, float]
    sightings: Sequence[Sighting]
    readings: Sequence[Pass]
    """Every analyser's passes of the leak, whether or not they saw gas."""
    quality: Quality | None
    """The quality of the best drive that saw the leak, or None if only stored plumes show it."""
    drift_of: "Leak | None" = None

    @cached_property
    def passes(self) -> list[Pass]:
        return distinct(self.readings)

    @property
    def passes_seen(self) -> int:
        """Faint rises count only once a plume has been driven through."""
        return sum(one.seen for one in self.passes) if self.size else 0

    @cached_property
    def is_steady(self) -> bool:
        seen, missed = ([one for one in self.passes if one.seen == wanted] for wanted in (True, False))
        return share_of_hits(seen, missed, _SAME_DAY_S) >= _STEADY_SHARE

    @property
    def verified(self) -> bool:
        """One plume needs faint rises on at least two more passes, and on most of them."""
        has_two_plumes = sum(bool(one.sightings) for one in self.passes) > 1
        return self.is_steady and (has_two_plumes or self.passes_seen > max(2, len(self.passes) / 2))

    @cached_property
    def size(self) -> LeakSize | None:
        return size_of(self.readings)

    @property
    def l_per_min(self) -> float:
        return self.size.l_per_min if self.size else 0.0

    @cached_property
    def signature(self) -> Signature:
        plumes = (sighting.plume for sighting in self.sightings)
        return pooled([Signature(one.origin, one.ethane_percent, one.ethane_uncertainty_percent) for one in plumes])

    @property
    def enhancement_ppm(self) -> float:
        return max(sighting.plume.enhancement_ppm for sighting in self.sightings)


def find_leaks(traces: Sequence[Trace]) -> list[Leak]:
    """Group the plumes that have a position and are no area source into leaks, in the order that a crew should take."""
    numbered = ((at, sighting) for at, trace in enumerate(traces) for sighting in trace.sightings)
    placed = [(at, sighting) for at, sighting in numbered if sighting.position and not sighting.is_area_source]
    if not placed:
        return []
    points_m = in_space_m(np.array([sighting.position for _, sighting in placed]))
    weights = np.array([_weight(sighting) for _, sighting in placed])
    groups = _groups(points_m, weights)
    positions = positions_of(np.array([np.average(points_m[members], 0, weights[members]) for members in groups]))
    by_trace: dict[int, dict[int, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    for place, members in enumerate(groups):
        for at, sighting in map(placed.__getitem__, members):
            by_trace[at][place].append(sighting)
    leaks, passes = [], passes_at(traces, positions, by_trace)
    for (lat, lon), members, readings in zip(positions.tolist(), groups, passes, strict=True):
        drives = filter(len, (traces[placed[member][0]] for member in members))
        quality = min((drive.quality for drive in drives), key=QUALITIES.index, default=None)
        leaks.append(Leak((lat, lon), [placed[member][1] for member in members], readings, quality))
    _find_drift(leaks, in_space_m(positions))
    return sorted(leaks, key=_urgency, reverse=True)


def _find_drift(leaks: Sequence[Leak], points_m: Floats) -> None:
    """Gas that comes only now and then, near a far stronger leak, is that leak's on a changing wind."""
    for leak, near in zip(leaks, KDTree(points_m).query_ball_point(points_m, WIDEST_LEAK_M), strict=True):
        strongest = max((leaks[index] for index in near), key=lambda other: other.l_per_min)
        if leak.size and not leak.is_steady and strongest.l_per_min >= _DRIFT_FROM_FACTOR * leak.l_per_min:
            leak.drift_of = strongest


def _urgency(leak: Leak) -> tuple[float, ...]:
    is_credible = leak.signature.origin in ("gas", None), leak.quality != "unusable" and not leak.drift_of
    is_urgent = leak.verified or leak.l_per_min >= WORTH_A_VISIT_L_PER_MIN
    least_l_per_min = leak.l_per_min / leak.size.factor if leak.size else 0.0
    l_per_min = least_l_per_min if is_urgent and not leak.verified else leak.l_per_min
    return *is_credible, is_urgent, l_per_min, leak.enhancement_ppm


def _weight(sighting: Sighting) -> float:
    area_ppm_m = sighting.plume.area_ppm_m or _METRES_A_PPM * sighting.plume.enhancement_ppm
    return area_ppm_m if sighting.moving else _STANDING_WEIGHT * area_ppm_m


def _groups(points_m: Floats, weights: Floats) -> list[list[int]]:
    """Each cluster joins the nearest stronger one in reach, unless that has joined another, so no chain forms."""
    _, firsts, spot_of = np.unique(points_m // _SAME_SPOT_M, axis=0, return_index=True, return_inverse=True)
    spot_of, spots_m = spot_of.ravel(), points_m[firsts]
    spot_weights = np.bincount(spot_of, weights).astype(float)
    clusters = list(_clusters(spots_m, spot_weights))
    centres_m = np.array([np.average(spots_m[spots], 0, spot_weights[spots]) for spots in clusters])
    group_of_spot = np.empty(len(spots_m), int)
    leaders = set()
    for index, near in enumerate(KDTree(centres_m).query_ball_point(centres_m, SAME_LEAK_M)):
        in_reach = [(np.linalg.norm(centres_m[other] - centres_m[index]), other) for other in near if other in leaders]
        _, leader = min(in_reach, default=(0.0, index))
        leaders.add(leader)
        group_of_spot[clusters[index]] = leader
    groups = defaultdict(list)
    for member, group in enumerate(group_of_spot[spot_of].tolist()):
        groups[group].append(member)
    return list(groups.values())


def _clusters(points_m: Floats, weights: Floats) -> Iterator[NDArray[np.intp]]:
    """Cluster greedily: yield the points around the one with the most weight near it, and repeat on the rest."""
    around = [np.array(near) for near in KDTree(points_m).query_ball_point(points_m, GROUP_RADIUS_M)]
    free = np.ones(len(points_m), bool)
    queue = sorted((-weights[near].sum(), seed) for seed, near in enumerate(around))
    while queue:
        stated, seed = heapq.heappop(queue)
        if not free[seed]:
            continue
        members = around[seed][free[around[seed]]]
        if (remaining := -weights[members].sum()) > stated:  # A stronger cluster has since taken some members.
            heapq.heappush(queue, (remaining, seed))
        else:
            free[members] = False
            yield members
