"""All that a survey found, ready to be written out."""

from collections.abc import Sequence
from dataclasses import dataclass

from export.survey.delay import delay_advice
from export.survey.leaks import Leak, SurveyPasses, find_leaks
from export.survey.previous import follow_up
from export.survey.route import DrivenRoute
from export.survey.rows import LeakRow, leak_row, new_id
from export.survey.survey import Survey
from export.survey.trace import Sighting

_CARRIED_ORDER = ("still there", "not driven past", "not found")


@dataclass(frozen=True)
class Findings:
    survey: Survey
    routes: Sequence[DrivenRoute]
    leaks: Sequence[Leak]
    rows: Sequence[LeakRow]
    """A row for each of `leaks` comes first, and then the leaks of an earlier list that had no plume this time."""
    delay_advice: str | None

    @property
    def unplaced(self) -> list[Sighting]:
        return [sighting for sighting in self.survey.sightings if not sighting.position]

    @property
    def surveyed_km(self) -> float:
        return sum(route.surveyed_m for route in self.routes) / 1000

    @property
    def blind_km(self) -> float:
        return sum(route.blind_m for route in self.routes) / 1000

    @property
    def minutes_without_fix(self) -> int:
        """How far the vehicle went meanwhile is not known, so `blind_km` may fall short."""
        return int(sum(route.without_fix_s for route in self.routes) // 60)


def findings_of(survey: Survey, previous: Sequence[LeakRow] | None = None) -> Findings:
    routes = [DrivenRoute(trace) for trace in survey.traces]
    survey_passes = SurveyPasses(routes)
    leaks = find_leaks(routes, survey_passes)
    rows = [leak_row(leak) for leak in leaks]
    if previous is not None:
        rows += sorted(follow_up(rows, previous, survey_passes), key=lambda row: _CARRIED_ORDER.index(row.status))
    taken = {row.id for row in rows}
    for rank, row in enumerate(rows, 1):
        row.rank, row.id = rank, row.id or new_id(row, taken)
        taken.add(row.id)
    advice = filter(None, map(delay_advice, routes))  # Each analyser has an inlet of its own.
    return Findings(survey, routes, leaks, rows, " ".join(advice) or None)
