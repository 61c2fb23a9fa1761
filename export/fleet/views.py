"""What the fleet's pages show, read from the reports. The office serves it live, and `fleet page` writes it once."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from edge.scoring.records import SEVERITIES
from edge.update.repository import Plan
from export.fleet.actions import Action, actions_on, state_of
from export.fleet.alarms import MAX_SUMMARY_CHARACTERS, Alarm
from export.fleet.charts import Chart, Figure, clip_charts
from export.fleet.database import AlarmFilter, CollectorHealth, ReleaseRecord, Reports
from export.fleet.leak_trends import LeakTrend, leak_trends
from export.fleet.overview import NEEDS, Need, ReleaseRow, VehicleRow, overview
from export.fleet.reports import HistoryEntry, Vehicle
from export.fleet.repository import Published
from firmware_bridge.timing import utc_text

_TRENDS_KEPT, _PLUMES_KEPT, _PAST_ALARMS = 500, 200, 100
_REASONS_SHOWN = 4
_COLLECTOR_DEAD_AFTER_S = 30.0
_WARN_DAYS = {"timestamp": 7, "snapshot": 60, "targets": 60, "root": 120}


class Trends(NamedTuple):
    """These take a pass over the whole history, so the office works them out less often."""

    leaks: Sequence[LeakTrend] = ()
    rising: dict[str, str] = {}  # noqa: RUF012
    records: dict[str, ReleaseRecord] = {}  # noqa: RUF012


class Listed(NamedTuple):
    row: VehicleRow
    need: Need
    is_urgent: bool
    reasons: list[str]
    words: str
    """The text in lower case that a search looks in."""


class ShownRelease(NamedTuple):
    row: ReleaseRow
    record: ReleaseRecord
    before: tuple[str, ReleaseRecord] | None
    is_withdrawn: bool
    running: list[str]


class FleetView(NamedTuple):
    now: float
    last_message: float | None
    warnings: list[str]
    needs: Counter[Need]
    vehicles: list[Listed]
    alarms: list[Alarm]
    """These are the open ones to act on. Like the vehicles, the worst come first."""
    plumes: list[Alarm]
    leaks: Sequence[LeakTrend]
    releases: list[ShownRelease]
    is_collecting: bool
    expires: dict[str, float]


class AlarmCard(NamedTuple):
    alarm: Alarm
    state: str
    actions: list[Action]
    charts: Sequence[Chart] = ()
    drawn_s: float = 0.0


class VehicleView(NamedTuple):
    row: VehicleRow
    report: Vehicle
    open: list[AlarmCard]
    past: list[AlarmCard]
    leak: LeakTrend | None
    history: list[HistoryEntry]


def trends_of(reports: Reports, plan: Plan) -> Trends:
    rising: dict[str, str] = {}

    def noted() -> Iterator[LeakTrend]:
        for trend in leak_trends(reports.events("air_check")):
            if warning := trend.warning:
                rising[trend.vehicle] = warning
            yield trend

    leaks = heapq.nlargest(_TRENDS_KEPT, noted(), key=lambda trend: trend.share_of_limit)
    return Trends(leaks, rising, reports.release_records(plan.releases))


def fleet_view(published: Published, reports: Reports, trends: Trends, now: float, quiet_after_s: float) -> FleetView:
    open_alarms, vehicles = list(reports.alarms(AlarmFilter(only_open=True))), reports.vehicles()
    seen, health = overview(published, vehicles, open_alarms, now, quiet_after_s), reports.collector_health()
    alarms = sorted((alarm for alarm in open_alarms if alarm.is_to_act_on), key=_urgency)
    by_vehicle: defaultdict[str, list[Alarm]] = defaultdict(list)
    for alarm in alarms:
        by_vehicle[alarm.vehicle].append(alarm)
    listed = [_listed(row, by_vehicle.get(row.id, []), trends.rising.get(row.id)) for row in seen.vehicles]
    listed.sort(key=lambda each: (not each.is_urgent, NEEDS.index(each.need), -len(each.row.alarms)))
    expires, problem = {role: when.timestamp() for role, when in seen.expires.items()}, _collector_problem(health, now)
    return FleetView(
        now=now,
        last_message=max([health.last_event or 0, *(row.heard or 0 for row in seen.vehicles)]) or None,
        warnings=[*filter(None, [problem]), *expiry_warnings(expires, now)],
        needs=Counter(each.need for each in listed),
        vehicles=listed,
        alarms=alarms,
        plumes=reports.high_plumes(_PLUMES_KEPT),
        leaks=[trend for trend in trends.leaks if trend.vehicle in vehicles],
        releases=_releases(published.plan, seen.releases, seen.vehicles, trends),
        is_collecting=not problem,
        expires=expires,
    )


def vehicle_view(published: Published, reports: Reports, name: str, now: float, quiet_after_s: float) -> VehicleView:
    """Raises RoadwatchError for an unknown vehicle."""
    report, open_alarms = reports.known_vehicle(name), list(reports.alarms(AlarmFilter(only_open=True, vehicle=name)))
    (row,) = overview(published, {name: report}, open_alarms, now, quiet_after_s).vehicles
    past = [alarm for alarm in reports.alarms(AlarmFilter(vehicle=name), newest=_PAST_ALARMS) if not alarm.open]
    worst = sorted(open_alarms, key=_urgency)[:_PAST_ALARMS]
    return VehicleView(
        row,
        report,
        [card_of(reports, alarm, with_charts=at < _REASONS_SHOWN) for at, alarm in enumerate(worst)],
        [card_of(reports, alarm, with_charts=False) for alarm in reversed(past)],
        leak_of(reports, name),
        reports.history(name)[::-1],
    )


def leak_of(reports: Reports, vehicle: str) -> LeakTrend | None:
    return next(leak_trends(reports.events("air_check", vehicle)), None)


def card_of(reports: Reports, alarm: Alarm, *, with_charts: bool = True) -> AlarmCard:
    actions = actions_on(reports, alarm)
    card = AlarmCard(alarm, state_of(alarm, actions), actions)
    if with_charts and (clip := reports.clip_of(alarm.vehicle, alarm.id)):
        with suppress(ValueError, RecursionError):
            record = reports.record_of(alarm) or b"{}"
            figure = msgspec.json.decode(record, type=Figure)
            return AlarmCard(*card[:3], *clip_charts(clip, alarm.summary + record.decode(), figure))
    return card


def expiry_warnings(expires: dict[str, float], now: float) -> Iterator[str]:
    for role, when in expires.items():
        if when - now < _WARN_DAYS[role] * 86_400:
            tense = "expires" if when > now else "expired"
            yield (
                f"The repository's {role} signature {tense} on {utc_text(when)[:10]}. Without it vehicles take no "
                f"update. Run `roadwatch fleet renew`{' with the root key' * (role == 'root')}."
            )


def words_of(alarm: Alarm) -> str:
    return f"{alarm.vehicle} {alarm.summary} {alarm.severity or ''} {alarm.bundle or ''}".lower()


def _urgency(alarm: Alarm) -> tuple[int, float]:
    return SEVERITIES.index(alarm.severity or "service"), -alarm.time


def _listed(row: VehicleRow, alarms: list[Alarm], rising: str | None) -> Listed:
    reasons = [alarm.title or alarm.summary for alarm in alarms] + row.blind
    reasons += [f"{each.title}: {each.reason}"[:MAX_SUMMARY_CHARACTERS] for each in row.troubles]
    reasons += filter(None, (rising, "two gateways use this id" * row.duplicate))
    software = f"software {row.software}" if row.software else ""
    words = " ".join((row.id, row.bundle or "", software, *reasons, *map(words_of, alarms))).lower()
    shown = reasons if len(reasons) <= _REASONS_SHOWN else [*reasons[:_REASONS_SHOWN], "and more"]
    need = "trouble" if rising and row.need == "ok" else row.need
    return Listed(row, need, bool(alarms) and alarms[0].severity == "urgent", shown, words)


def _collector_problem(health: CollectorHealth, now: float) -> str | None:
    if now - (health.alive or 0) > _COLLECTOR_DEAD_AFTER_S:
        since = f" since {utc_text(health.alive)}" if health.alive else ""
        return f"No collector has been running{since}, so new alarms are not shown."
    return health.problem and f"The broker is in trouble, so new alarms are not shown: {health.problem}."


def _releases(plan: Plan, rows: list[ReleaseRow], vehicles: list[VehicleRow], trends: Trends) -> list[ShownRelease]:
    """Newest first. One that goes to nobody is withdrawn if it has been on the road, and otherwise only staged."""
    shown: list[ShownRelease] = []
    for release, row in zip(plan.releases, rows, strict=True):
        record = trends.records.get(row.version, ReleaseRecord())
        running = [each.id for each in vehicles if each.bundle == row.version]
        is_withdrawn = not (release.percent or release.groups) and len(running) + record.hours > 0 and not row.planned
        before = next(((each.row.version, each.record) for each in shown if each.record.hours >= 1), None)
        shown.insert(0, ShownRelease(row, record, before, is_withdrawn, running))
    return shown
