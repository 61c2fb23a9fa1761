"""A leak's rate and its range, from the passes that met its plume and those that did not."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Literal

from edge.monitors.methane.emission import emission_from_area_l_per_min, emission_from_peak_l_per_min
from export.survey.passes import Pass, distinct

_SAME_WIND_S = 3600.0
_LEAST_SHARE_OF_MEDIAN = 0.25

# These are sds of log10 of the rate. All passes share a site's wind and layout, so more do not shrink `_SITE_SD`.
_SITE_SD = 0.5
_PASS_SD = 0.5
_ANALYSER_SD = 0.3  # Heights also depend on how fast the analyser is.
_NINE_IN_TEN = 1.645


@dataclass(frozen=True)
class LeakSize:
    l_per_min: float
    factor: float
    """The true rate is within this factor, either way, nine times in ten."""
    basis: Literal["area", "height"]


def size_of(passes: Sequence[Pass]) -> LeakSize | None:
    """Estimate the rate, or None if no plume was driven through. Cut plumes and other streets are a last resort.

    Each analyser's reading of a pass counts, since taking the larger of two would raise the size.
    """
    through = [one for one in passes if one.sightings]
    through = [one for one in through if one.close] or through
    # Only a small leak's strongest passes make plumes, so the others count against its size. A pass that one analyser
    # gave to this leak is no miss for lying in a plume that another gave to a neighbour.
    misses = [one for one in passes if not (one.sightings or one.in_other_plume)]
    misses += [one for one in distinct(passes) if one.in_other_plume]
    share = share_of_hits(through, misses, _SAME_WIND_S)
    through = [one for one in through if not one.is_cut] or through
    count = len(distinct(through))
    if areas_ppm_m := [one.area_ppm_m for one in through if one.area_ppm_m]:
        area_ppm_m = _winsorised_geometric_mean(areas_ppm_m) * share
        return LeakSize(emission_from_area_l_per_min(area_ppm_m), _uncertainty_factor(count), "area")
    if heights_ppm := [max(sighting.plume.enhancement_ppm for sighting in one.sightings) for one in through]:
        height_ppm = _winsorised_geometric_mean(heights_ppm) * share
        return LeakSize(emission_from_peak_l_per_min(height_ppm), _uncertainty_factor(count, _ANALYSER_SD), "height")
    return None


def _winsorised_geometric_mean(values: Sequence[float]) -> float:
    """Low values are raised first, so that a pass that barely grazed the plume does not drag the mean down."""
    least = _LEAST_SHARE_OF_MEDIAN * median(values)
    return geometric_mean(max(value, least) for value in values)


def share_of_hits(hits: Sequence[Pass], misses: Sequence[Pass], within_s: float) -> float:
    """A miss that is far in time from any hit does not count, since the leak may not have begun."""
    seen_s = sorted(one.time_s or 0.0 for one in hits)
    missed = sum(
        bisect_left(seen_s, time_s - within_s) < bisect_left(seen_s, time_s + within_s)
        for time_s in (one.time_s or 0.0 for one in misses)
    )
    return len(hits) / max(len(hits) + missed, 1)


def _uncertainty_factor(passes: int, other_sd: float = 0.0) -> float:
    return math.pow(10, _NINE_IN_TEN * math.hypot(_SITE_SD, _PASS_SD / math.sqrt(passes), other_sd))
