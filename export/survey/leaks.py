"""Plumes grouped into leaks, which repeated passes verify (Weller, Yang and von Fischer 2019)."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from edge.monitors.methane.origin import Signature, pooled
from export.survey.passes import Pass, PassCounter, distinct
from export.survey.route import DrivenRoute, in_space_m, position_of
from export.survey.size import LeakSize, size_of
from export.survey.trace import Sighting
from firmware_bridge.frames import Floats

GROUP_RADIUS_M = 30.0
SAME_LEAK_M = 60.0
_SAME_SPOT_M = 4.0  # Plumes this close count as one spot, as pairing all those of a parked car would be too slow.
_METRES_A_PPM = 10.0  # This is a usual plume's area over its height. It weighs a plume that has no area.
_STANDING_WEIGHT = 1e-6  # Gas at a stop places a leak only if nothing else does.


@dataclass(frozen=True)
class Leak:
    position: tuple[float, float]
    sightings: Sequence[Sighting]
    passes: Sequence[Pass]
    """Every pass of the leak is listed, whether or not it saw gas."""

    @property
    def passes_seen(self) -> int:
        """Faint rises count only once a plume has been driven through."""
        return sum(one.seen for one in self.passes) if self.size else 0

    @property
    def verified(self) -> bool:
        return self.passes_seen > 1

    @cached_property
    def size(self) -> LeakSize | None:
        return size_of(self.passes)

    @cached_property
    def signature(self) -> Signature:
        plumes = (sighting.plume for sighting in self.sightings)
        return pooled([Signature(one.origin, one.ethane_percent, one.ethane_uncertainty_percent) for one in plumes])

    @property
    def enhancement_ppm(self) -> float:
        return max(sighting.plume.enhancement_ppm for sighting in self.sightings)


class SurveyPasses:
    """Finds the passes of a place on every route of a survey."""

    def __init__(self, routes: Sequence[DrivenRoute]) -> None:
        self._counters = [PassCounter(route) for route in routes]
        self._driven = [index for index, route in enumerate(routes) if route.steps_m.any()]

    def passes(self, position: tuple[float, float], sightings: Mapping[int, Sequence[Sighting]]) -> list[Pass]:
        """`sightings` are the place's plumes, by the index of their route."""
        (centre_m,) = in_space_m(position)
        counters = ((index, self._counters[index]) for index in sorted({*self._driven, *sightings}))
        return distinct(
            one for index, counter in counters for one in counter.passes(centre_m, sightings.get(index, ()))
        )


def find_leaks(routes: Sequence[DrivenRoute], survey_passes: SurveyPasses) -> list[Leak]:
    """Group plumes into leaks, in the order in which a crew should visit them. Plumes with no position are left out."""
    placed = [(index, one) for index, route in enumerate(routes) for one in route.trace.sightings if one.position]
    if not placed:
        return []
    points_m = in_space_m(np.array([sighting.position for _, sighting in placed]))
    weights = np.array([_weight(sighting) for _, sighting in placed])
    leaks = []
    for members in _groups(points_m, weights):
        position = position_of(np.average(points_m[members], 0, weights[members]))
        by_route = defaultdict(list)
        for member in members:
            by_route[placed[member][0]].append(placed[member][1])
        leaks.append(
            Leak(position, [placed[member][1] for member in members], survey_passes.passes(position, by_route))
        )
    return sorted(leaks, key=_urgency, reverse=True)


def _urgency(leak: Leak) -> tuple[bool, bool, float, float]:
    may_be_gas = leak.signature.origin in ("gas", None)
    return may_be_gas, leak.verified, leak.size.l_per_min if leak.size else 0.0, leak.enhancement_ppm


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
