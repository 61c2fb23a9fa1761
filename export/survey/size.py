"""A leak's rate and its range, from the passes that met its plume and those that did not."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Literal

from edge.monitors.methane.emission import emission_from_area_l_per_min, emission_from_peak_l_per_min
from export.survey.passes import Pass

_SAME_VISIT_S = 3600.0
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
    """Estimate the rate, or None if no plume was driven through. Passes on other streets are a last resort."""
    through = [one for one in passes if one.sightings]
    through = [one for one in through if one.close] or through
    if areas_ppm_m := [one.area_ppm_m for one in through if one.area_ppm_m]:
        area_ppm_m = _winsorised_geometric_mean(areas_ppm_m) * _share_with_plumes(through, passes)
        return LeakSize(emission_from_area_l_per_min(area_ppm_m), _uncertainty_factor(len(areas_ppm_m)), "area")
    if heights_ppm := [max(sighting.plume.enhancement_ppm for sighting in one.sightings) for one in through]:
        height_ppm = _winsorised_geometric_mean(heights_ppm) * _share_with_plumes(through, passes)
        return LeakSize(
            emission_from_peak_l_per_min(height_ppm), _uncertainty_factor(len(heights_ppm), _ANALYSER_SD), "height"
        )
    return None


def _winsorised_geometric_mean(values: Sequence[float]) -> float:
    """Low values are raised first, so that a pass that barely grazed the plume does not drag the mean down."""
    least = _LEAST_SHARE_OF_MEDIAN * median(values)
    return geometric_mean(max(value, least) for value in values)


def _share_with_plumes(through: Sequence[Pass], passes: Sequence[Pass]) -> float:
    """Only a small leak's strongest passes make plumes, so the others count against its size.

    A pass over an hour from any plume does not count, since the wind may have differed, or the leak not have begun.
    """
    seen_s = sorted(one.time_s or 0.0 for one in through)
    missed_s = [one.time_s or 0.0 for one in passes if not one.sightings]
    missed = sum(
        bisect_left(seen_s, time_s - _SAME_VISIT_S) < bisect_left(seen_s, time_s + _SAME_VISIT_S) for time_s in missed_s
    )
    return len(through) / (len(through) + missed)


def _uncertainty_factor(passes: int, other_sd: float = 0.0) -> float:
    return math.pow(10, _NINE_IN_TEN * math.hypot(_SITE_SD, _PASS_SD / math.sqrt(passes), other_sd))
