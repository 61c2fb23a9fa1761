"""The fleet and its alarms as text for a terminal, short however large the fleet."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from edge.recordings.output import printable
from export.fleet.alarms import Alarm
from export.fleet.overview import Overview, VehicleRow
from export.fleet.reports import HistoryEntry
from export.times import plausible_time
from firmware_bridge.timing import utc_text

MAX_LISTED = 30
EXPIRY_WARNING_DAYS = 7
_NAMES_SHOWN = 5
_URGENT_SHOWN = 10
_WIDEST_COLUMN = 64


def overview_text(overview: Overview, now: float, *, everything: bool) -> str:
    vehicles = overview.vehicles
    releases = [
        (row.version, row.reach, row.planned, row.proven, row.on_trial, row.rejecting) for row in overview.releases
    ]
    listed = vehicles if everything or len(vehicles) <= MAX_LISTED else []
    rows = [(row.id, row.bundle, row.planned, row.phase, last_heard(row, now), row.software) for row in listed]
    parts = (
        _attention(vehicles, now, everything),
        [f"Plan {overview.plan}. Vehicles that have reported: {len(vehicles):,}.", *_summary(overview, now)],
        table_lines(("release", "goes to", "planned", "proven", "on trial", "rejecting"), releases),
        table_lines(("vehicle", "runs", "planned", "state", "last heard", "software"), rows),
        _troubles(vehicles, everything),
    )
    return "\n\n".join("\n".join(map(printable, lines)) for lines in parts if lines)


def alarms_text(alarms: Sequence[Alarm]) -> str:
    rows = [
        (utc_text(one.time) + "?" * one.time_unsure, one.vehicle, one.id, _state(one), one.severity, one.summary)
        for one in alarms
    ]
    lines = table_lines(("raised, UTC", "vehicle", "id", "state", "severity", "alarm"), rows)
    lines += ["? The time is unsure, since no clock bore it out."] * any(alarm.time_unsure for alarm in alarms)
    return "\n".join(map(printable, lines))


def table_lines(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    """One long cell pushes its own row out of line, and no other."""
    cells = [headings, *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells] if rows else []


def history_text(history: Sequence[HistoryEntry]) -> str:
    lines = []
    for entry in history:
        when = "undated" if (time_s := plausible_time(entry.gateway_time)) is None else utc_text(time_s)
        lines.append(printable("  ".join(filter(None, (when, entry.event, entry.version, entry.reason)))))
    return "\n".join(lines)


def _state(alarm: Alarm) -> str:
    state = "open" + ", forgotten" * alarm.forgotten if alarm.open else "closed"
    return state + {True: ", true", False: ", false", None: ""}[alarm.label]


def _attention(vehicles: Sequence[VehicleRow], now: float, everything: bool) -> list[str]:
    groups = {
        "In alarm": [(row.id, row.alarms) for row in vehicles if row.alarms],
        "Blind": [(row.id, row.blind) for row in vehicles if row.blind],
        "Silent": [(row.id, [f"last heard {last_heard(row, now)}"]) for row in vehicles if row.quiet],
    }
    lines = []
    for title, group in groups.items():
        shown = group if everything else group[:_URGENT_SHOWN]
        lines += [f"{title}: {len(group):,}" + " (add --all to see them all)" * (shown != group)] * bool(group)
        lines += [f"  {name}: {_some(reasons, '; ')}" for name, reasons in shown]
    return lines or ["No vehicle is in alarm, blind or silent."] * bool(vehicles)


def _summary(overview: Overview, now: float) -> list[str]:
    role, expires = min(overview.expires.items(), key=lambda item: item[1])
    days = (expires.timestamp() - now) / 86_400
    advice = " Run `roadwatch fleet renew`." if days < EXPIRY_WARNING_DAYS else ""
    when = f"expires in {days:.0f} days" if days > 0 else "has EXPIRED, so no vehicle updates"
    dates = ", ".join(f"{role} {expires:%Y-%m-%d}" for role, expires in overview.expires.items())
    lines = [f"The {role} metadata {when} ({dates}).{advice}"]
    if running := Counter(row.bundle or "no bundle" for row in overview.vehicles).most_common(MAX_LISTED):
        lines.append("Running: " + ", ".join(f"{count:,} on {version}" for version, count in running) + ".")
    if software := Counter(filter(None, (row.software for row in overview.vehicles))).most_common(MAX_LISTED):
        lines.append("Software: " + ", ".join(f"{count:,} on {version}" for version, count in software) + ".")
    lines += [f"Too old for {row.version}: {row.too_old:,}." for row in overview.releases if row.too_old]
    if owing := [row.id for row in overview.vehicles if row.events_missing]:
        lines.append(f"Asked to send again what the broker lost: {_some(owing)}.")
    if duplicates := [row.id for row in overview.vehicles if row.duplicate]:
        lines.append(f"Duplicate ids, each used by two gateways: {_some(duplicates)}.")
    return [f"  {line}" for line in lines]


def _troubles(vehicles: Sequence[VehicleRow], everything: bool) -> list[str]:
    """One line for the vehicles that share a trouble, with the first one's reason; or one line each."""
    alone = everything or sum(len(row.troubles) for row in vehicles) <= MAX_LISTED
    groups: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for row in vehicles:
        for trouble in row.troubles:
            groups[trouble.title, row.id if alone else ""].append((row.id, trouble.reason))
    lines = [f"{_some([name for name, _ in group])}: {what}: {group[0][1]}" for (what, _), group in groups.items()]
    return lines if everything or len(lines) <= MAX_LISTED else [*lines[:MAX_LISTED], "Add --all to see the rest."]


def _some(names: Sequence[str], separator: str = ", ") -> str:
    rest = len(names) - _NAMES_SHOWN
    return separator.join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


def last_heard(row: VehicleRow, now: float) -> str:
    if row.heard is None:
        return "never"
    if row.heard_unsure:
        return "at an unknown time"
    age_s = max(now - row.heard, 0)
    size_s, unit = next(pair for pair in ((86_400, "days"), (3600, "h"), (60, "min"), (0, "s")) if age_s >= 2 * pair[0])
    return f"{age_s / max(size_s, 1):.0f} {unit} ago" + (", offline" if row.online is False else "")
