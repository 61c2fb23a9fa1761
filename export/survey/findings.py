"""All that a survey found, ready to be written out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge.monitors.methane.emission import rough_text
from export.survey.coverage import Coverage
from export.survey.delay import delay_advice
from export.survey.leaks import Leak, find_leaks
from export.survey.previous import follow_up, note_history
from export.survey.roads import Roads
from export.survey.rows import LeakRow, leak_row, new_id
from export.survey.survey import Survey
from export.survey.totals import Totals, totals_of
from export.survey.trace import QUALITIES, Sighting, Trace

_CARRIED_ORDER = ("still there", "unclear", "not driven past", "not found")


@dataclass(frozen=True)
class Findings:
    survey: Survey
    leaks: Sequence[Leak]
    rows: Sequence[LeakRow]
    """A row for each of `leaks` comes first, and then the leaks of an earlier list that had no plume this time."""
    coverage: Coverage
    delay_advice: str | None

    @cached_property
    def unplaced(self) -> list[Sighting]:
        return [sighting for sighting in self.survey.sightings if not sighting.position]

    @cached_property
    def area_sources(self) -> list[Sighting]:
        return [sighting for sighting in self.survey.sightings if sighting.position and sighting.is_area_source]

    @cached_property
    def distances_km(self) -> dict[str, float | None]:
        """They are None where there is no route to measure, as in a fleet's reports."""
        coverage, has_route = self.coverage, any(trace.placed.any() for trace in self.survey.traces)
        distances_km = {"surveyed_km": coverage.surveyed_km, "blind_km": coverage.blind_km}
        distances_km |= {"road_km": coverage.road.km("one"), "twice_km": coverage.road.km("two or more")}
        return {name: round(km, 3) if has_route else None for name, km in distances_km.items()}

    @property
    def minutes_without_fix(self) -> int:
        """How far the vehicle went meanwhile is not known, so `blind_km` may fall short."""
        total_s = 0.0
        for trace in self.survey.drives:
            steps_s, times_s = np.diff(trace.clock_s), trace.start_s + trace.clock_s[1:]
            lost = ~trace.placed[1:] & (steps_s <= trace.longest_step_s)
            for other, comes_first in trace.companions:
                lost &= ~other.sees_at(times_s) & ~(comes_first & (times_s < other.end_s))
            total_s += steps_s[lost].sum()
        return int(total_s // 60)

    @property
    def totals(self) -> Totals:
        return totals_of(self.rows, self.distances_km["road_km"])

    @property
    def doubted_drives(self) -> list[Trace]:
        """The worst come first, and among them those with the most reasons."""
        doubted = (trace for trace in self.survey.drives if trace.doubts)
        return sorted(doubted, key=lambda one: (QUALITIES.index(one.quality), len(one.doubts), len(one)), reverse=True)

    @property
    def quality_text(self) -> str:
        counts = Counter(trace.quality for trace in self.survey.drives)
        words = ", ".join(f"{counts[quality]:,} {quality}" for quality in QUALITIES if counts[quality])
        return f"Drives: {words}." if words else "Data quality and coverage are not known, since there are no frames."

    @property
    def roads_text(self) -> str:
        coverage = self.coverage
        if coverage.share is None or self.distances_km["road_km"] is None:
            return ""
        if not (theirs := coverage.theirs):
            return f"Of your district's area, {coverage.share:.1%} lies within 30 m of a pass."
        return (
            f"Of your {theirs.km():,.1f} km of roads, {coverage.share:.1%} had a pass, and "
            f"{theirs.km('two or more') / theirs.km():.1%} two or more. Still to drive: {coverage.to_drive_km:,.1f} km."
        )

    @property
    def statuses_text(self) -> str:
        statuses = Counter(row.status for row in self.rows if row.status)
        text = " ".join(f"{status.capitalize()}: {count:,}." for status, count in statuses.items())
        is_unproven = "not found" in statuses and not self.survey.sightings
        return text + " There was no plume at all, so check with test gas that the analyser responds." * is_unproven


def findings_of(survey: Survey, previous: Sequence[LeakRow] | None = None, roads: Roads | None = None) -> Findings:
    coverage, leaks = Coverage(survey.drives, roads), find_leaks(survey.traces)
    row_of = {leak: leak_row(leak) for leak in leaks}
    rows = list(row_of.values())
    if previous is not None:
        rows += sorted(follow_up(rows, previous, survey.traces), key=lambda row: _CARRIED_ORDER.index(row.status))
    taken = {row.id for row in rows}
    streets = roads.streets_at(np.array([(row.lat, row.lon) for row in rows])) if roads else [""] * len(rows)
    own_columns = {heading: "" for row in rows for heading in row.own_columns}
    for rank, (row, street) in enumerate(zip(rows, streets, strict=True), 1):
        row.rank, row.id, row.street = rank, row.id or new_id(row, taken), row.street or street
        row.own_columns = own_columns | row.own_columns
        taken.add(row.id)
    for leak, row in row_of.items():
        row.drift_of = row_of[leak.drift_of].id if leak.drift_of else ""
        what = f"seen at {rough_text(leak.l_per_min)} L/min" if leak.size else "gas at a stop"
        note_history(row, row.last_seen_utc, what)
    advice = filter(None, map(delay_advice, survey.drives_by_analyser))  # Each analyser has an inlet of its own.
    return Findings(survey, leaks, rows, coverage, " ".join(advice) or None)
