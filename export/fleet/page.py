"""The fleet's pages, from their templates. None asks anything of the internet."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2

from export.fleet.alarms import Alarm
from export.fleet.charts import HEIGHT, WIDTH
from export.fleet.database import Reports
from export.fleet.display import last_heard
from export.fleet.overview import NEEDS
from export.fleet.repository import Published
from export.fleet.views import FleetView, card_of, fleet_view, trends_of, vehicle_view, words_of
from firmware_bridge.timing import utc_text

FIRST_ROWS = 12
_ALARMS_DRAWN, _TRENDS_DRAWN, _PLUMES_SHOWN, _VEHICLES_IN_A_FILE = 24, 24, 12, 200
_CARDS_A_VEHICLE = 4
"""A noisy vehicle must not push others off the page."""

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("export.fleet", "pages"), autoescape=True, auto_reload=False, trim_blocks=True
)
_templates.filters |= {"utc": utc_text, "count": "{:,}".format, "figure": "{:.4g}".format, "words": words_of}
_templates.globals |= {"width": WIDTH, "height": HEIGHT, "last_heard": last_heard, "need_names": NEEDS}


class Search(NamedTuple):
    words: str = ""
    need: str = ""
    rows: int = FIRST_ROWS


def alarm_path(alarm: Alarm) -> str:
    return f"alarm?{urlencode({'vehicle': alarm.vehicle, 'id': alarm.id})}"


def vehicle_path(name: str) -> str:
    return f"vehicle?{urlencode({'id': name})}"


def render(template: str, **values: Any) -> str:
    """Fill in a template. Its links lead to the office's pages, unless `values` replace them."""
    served = {"is_live": True, "vehicle_link": vehicle_path, "alarm_link": alarm_path}
    return _templates.get_template(template).render(served | values)


def found_in(view: FleetView, reports: Reports, search: Search) -> dict[str, Any]:
    """The values of the fleet's page. A search narrows all of its parts."""
    words = search.words.strip().lower()
    vehicles = [each for each in view.vehicles if words in each.words and search.need in ("", each.need)]
    names, versions = {each.row.id for each in vehicles}, {each.row.bundle for each in vehicles}
    alarms = [alarm for alarm in view.alarms if alarm.vehicle in names and words in words_of(alarm)]
    plumes = [alarm for alarm in view.plumes if not search.need or alarm.vehicle in names]
    releases = [each for each in view.releases if words in each.row.version.lower() or each.row.version in versions]
    return {
        "view": view,
        "search": search,
        "vehicles": vehicles,
        "open_alarms": len(alarms),
        "cards": [card_of(reports, alarm) for alarm in islice(_a_few_each(alarms), _ALARMS_DRAWN)],
        "plumes": [alarm for alarm in plumes if words in words_of(alarm)][:_PLUMES_SHOWN],
        "leaks": [trend for trend in view.leaks if trend.vehicle in names][:_TRENDS_DRAWN],
        "releases": releases,
    }


def fleet_page(published: Published, reports: Reports, now: float, quiet_after_s: float) -> str:
    """One file, which also holds the pages of the vehicles that are first in its list."""
    view = fleet_view(published, reports, trends_of(reports, published.plan), now, quiet_after_s)
    anchors = {each.row.id: f"#vehicle-{at}" for at, each in enumerate(view.vehicles[:_VEHICLES_IN_A_FILE])}
    return render(
        "fleet.html",
        **found_in(view, reports, Search(rows=len(view.vehicles))),
        first_rows=FIRST_ROWS,
        is_live=False,
        vehicle_link=anchors.get,
        alarm_link=lambda alarm: None,
        vehicle_pages=(vehicle_view(published, reports, name, now, quiet_after_s) for name in anchors),
    )


def _a_few_each(alarms: Iterable[Alarm]) -> Iterator[Alarm]:
    counts: Counter[str] = Counter()
    for alarm in alarms:
        counts[alarm.vehicle] += 1
        if counts[alarm.vehicle] <= _CARDS_A_VEHICLE:
            yield alarm
