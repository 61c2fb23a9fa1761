"""The fleet on one HTML page, which asks nothing of the network."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import jinja2

from export.fleet.alarms import MAX_SUMMARY_CHARACTERS, Alarm
from export.fleet.charts import HEIGHT, WIDTH, Chart, clip_charts
from export.fleet.database import AlarmFilter, ReleaseRecord, Reports
from export.fleet.display import last_heard
from export.fleet.leak_trends import leak_trends
from export.fleet.overview import NEEDS, VehicleRow, overview
from export.fleet.repository import Published
from export.times import utc_text

ALARMS_DRAWN = 48
TRENDS_DRAWN = 24
_EACH_VEHICLE = 4
"""A vehicle shows at most this many alarms or reasons, so that a noisy one cannot push others off the page."""


class AlarmCard(NamedTuple):
    alarm: Alarm
    charts: Sequence[Chart] = ()
    drawn_s: float = 0.0


def fleet_page(published: Published, reports: Reports, now: float, quiet_after_s: float) -> str:
    open_alarms = list(reports.alarms(AlarmFilter(only_open=True)))
    seen = overview(published, reports.vehicles(), open_alarms, now, quiet_after_s)
    to_act_on = [alarm for alarm in reversed(open_alarms) if alarm.is_to_act_on]
    vehicles = sorted(seen.vehicles, key=lambda row: (NEEDS.index(row.need), -len(row.alarms)))
    trends, records = leak_trends(reports.events("air_check")), reports.release_records()
    environment = jinja2.Environment(loader=jinja2.PackageLoader("export.fleet", "."), autoescape=True)
    environment.filters |= {"utc": utc_text, "count": "{:,}".format, "figure": "{:.4g}".format}
    return environment.get_template("page.html").render(
        now=now,
        needs=Counter(row.need for row in vehicles),
        need_names=NEEDS,
        vehicles=[(row.id, row.need, _reasons(row), row.bundle or "", last_heard(row, now)) for row in vehicles],
        open_alarms=len(to_act_on),
        cards=[_card(reports, alarm) for alarm in _a_few_each(to_act_on)[:ALARMS_DRAWN]],
        trucks=len(trends),
        trends=trends[:TRENDS_DRAWN],
        releases=[(row, records.get(row.version, ReleaseRecord())) for row in reversed(seen.releases)],
        expires=min(seen.expires.values()).timestamp(),
        width=WIDTH,
        height=HEIGHT,
    )


def _reasons(row: VehicleRow) -> list[str]:
    troubles = [f"{each.title}: {each.reason}"[:MAX_SUMMARY_CHARACTERS] for each in row.troubles]
    reasons = [*row.alarms, *row.blind, *troubles, *["two gateways use this id"] * row.duplicate]
    return reasons if len(reasons) <= _EACH_VEHICLE else [*reasons[:_EACH_VEHICLE], "and more"]


def _a_few_each(alarms: Sequence[Alarm]) -> list[Alarm]:
    counts: Counter[str] = Counter()
    kept = []
    for alarm in alarms:
        counts[alarm.vehicle] += 1
        if counts[alarm.vehicle] <= _EACH_VEHICLE:
            kept.append(alarm)
    return kept


def _card(reports: Reports, alarm: Alarm) -> AlarmCard:
    if clip := reports.clip_of(alarm.vehicle, alarm.id):
        with suppress(ValueError, RecursionError):
            return AlarmCard(alarm, *clip_charts(clip, alarm.summary + (reports.record_of(alarm) or b"").decode()))
    return AlarmCard(alarm)
