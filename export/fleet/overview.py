"""The plan beside the reports: who needs attention, who runs what, and whether a release may go further. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Literal, get_args

import msgspec

from edge.update.repository import Release
from export.fleet.alarms import Alarm
from export.fleet.planning import reach_of
from export.fleet.reports import Vehicle
from export.fleet.repository import Published

MAX_REJECTING_PERCENT = 5
"""This is a share of the vehicles that tried a release, so that one bad card cannot halt a rollout to thousands."""
DUPLICATE_SHOWN_S = 86_400
REINSTALLED_SHOWN_S = 7 * 86_400
_HEARD_LATELY_S = 300

Need = Literal["in alarm", "blind", "silent", "trouble", "ok"]
NEEDS: tuple[Need, ...] = get_args(Need)
"""The most urgent need comes first."""


class Trouble(msgspec.Struct, frozen=True):
    what: str
    version: str | None
    reason: str
    sha256: str | None = None
    """The digest names the release that this trouble counts against, if it counts against one."""

    @property
    def title(self) -> str:
        return f"{self.what} {self.version}" if self.version else self.what


class VehicleRow(msgspec.Struct, kw_only=True):
    id: str
    need: Need = "ok"
    alarms: list[str]
    """The open alarms to act on are listed, newest first."""
    blind: list[str]
    software: str | None
    bundle: str | None
    planned: str | None
    phase: str
    online: bool | None
    heard: float | None
    heard_unsure: bool
    quiet: bool
    duplicate: bool
    troubles: list[Trouble]
    events_missing: int
    """A broker lost these, and the vehicle is asked to send them again."""

    def __post_init__(self) -> None:
        signs = self.alarms, self.blind, self.quiet, self.troubles or self.duplicate, True
        self.need = next(need for need, sign in zip(NEEDS, signs, strict=True) if sign)


class ReleaseRow(msgspec.Struct, frozen=True, kw_only=True):
    version: str
    reach: str
    planned: int
    proven: int
    on_trial: int
    rejecting: int
    too_old: int
    """The number of vehicles whose software cannot read it, whether or not it is planned for them."""


class Overview(msgspec.Struct, frozen=True, kw_only=True):
    plan: int
    expires: dict[str, datetime]
    releases: list[ReleaseRow]
    vehicles: list[VehicleRow]


def troubles_of(vehicle: Vehicle) -> list[Trouble]:
    troubles = [Trouble("unreadable", None, vehicle.unreadable)] if vehicle.unreadable else []
    if (update := vehicle.update) is None:
        return troubles
    for entry in update.rejections:
        what = "rolled back" if entry.rolled_back else "rejected"
        troubles.append(Trouble(what, entry.version, entry.reason, entry.sha256))
    if problem := vehicle.problem:
        troubles.append(Trouble(problem.outcome, problem.version, str(problem.reason), problem.sha256))
    if update.check and update.check.outcome == "failed":
        troubles.append(Trouble("check failed", update.check.version, str(update.check.reason)))
    return troubles


def _troubles_of_gateway(vehicle: Vehicle, too_new: str | None, now: float) -> Iterator[Trouble]:
    if too_new:
        yield Trouble("too old for", too_new, f"its software is {_software_of(vehicle)}, and needs an upgrade")
    if vehicle.reinstalled and now - vehicle.reinstalled < REINSTALLED_SHOWN_S:
        yield Trouble("new installation", None, "its card or journal was replaced, or a second gateway uses its id")


def _software_of(vehicle: Vehicle) -> str | None:
    return vehicle.software or ("2.0.0 or older" if vehicle.runs else None)


def is_unwatched(alarm: Alarm, vehicle: Vehicle, now: float) -> bool:
    """An instrument is often switched off just before its gateway, so a note counts only while the gateway is on."""
    is_on = vehicle.online is not False and now - (vehicle.heard or 0) < _HEARD_LATELY_S
    return alarm.is_blindness and (alarm.severity != "note" or is_on)


def phase_of(vehicle: Vehicle) -> str:
    if (update := vehicle.update) is None:
        return "unknown" if vehicle.heard is None else "fixed bundle"
    trials = [f"{trial.version} in {trial.phase}, {trial.frames}/{trial.frames_needed}" for trial in update.trials]
    return "; ".join(trials) or ("proven" if update.proven else "no bundle")


def overview(
    published: Published,
    vehicles: Mapping[str, Vehicle],
    open_alarms: Iterable[Alarm],
    now: float,
    quiet_after_s: float,
) -> Overview:
    """Set the plan beside the vehicles' reports. `open_alarms` must come oldest first."""
    plan = published.plan
    alarms: defaultdict[str, list[str]] = defaultdict(list)
    blind: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for alarm in open_alarms:
        if alarm.vehicle in vehicles and is_unwatched(alarm, vehicles[alarm.vehicle], now):
            blind[alarm.vehicle][alarm.source or "gateway"] = alarm.summary
        elif alarm.is_to_act_on:
            alarms[alarm.vehicle].append(alarm.summary + " (forgotten by the vehicle)" * alarm.forgotten)
    formats = {release.version: published.bundle_format(release) for release in plan.releases}
    readers = Counter(vehicle.newest_bundle_format for vehicle in vehicles.values() if vehicle.runs)

    def too_new(release: Release | None, vehicle: Vehicle) -> str | None:
        is_unreadable = release and vehicle.runs and formats[release.version] > vehicle.newest_bundle_format
        return release.version if release and is_unreadable else None

    rows = [
        VehicleRow(
            id=name,
            alarms=alarms[name][::-1],
            blind=_blindness(vehicle, blind[name]),
            software=_software_of(vehicle),
            bundle=vehicle.bundle,
            planned=release.version if (release := plan.release_for(name)) else None,
            phase=phase_of(vehicle),
            online=vehicle.online,
            heard=vehicle.heard,
            heard_unsure=vehicle.is_heard_unsure,
            quiet=vehicle.heard is None or now - vehicle.heard > quiet_after_s,
            duplicate=vehicle.duplicate_seen is not None and now - vehicle.duplicate_seen < DUPLICATE_SHOWN_S,
            troubles=[*troubles_of(vehicle), *_troubles_of_gateway(vehicle, too_new(release, vehicle), now)],
            events_missing=sum(last - first + 1 for each in vehicle.installations[-1:] for first, last in each.lost),
        )
        for name, vehicle in vehicles.items()
    ]
    updates = [vehicle.update for vehicle in vehicles.values() if vehicle.update]
    planned = Counter(row.planned for row in rows)
    proven = Counter(update.sha256 for update in updates if update.proven)
    on_trial = Counter(trial.version for update in updates for trial in update.trials)
    rejecting = Counter(sha256 for row in rows for sha256 in {trouble.sha256 for trouble in row.troubles})
    releases = [
        ReleaseRow(
            version=release.version,
            reach=reach_of(plan, release),
            planned=planned[release.version],
            proven=proven[release.sha256],
            on_trial=on_trial[release.version],
            rejecting=rejecting[release.sha256],
            too_old=sum(count for newest, count in readers.items() if newest < formats[release.version]),
        )
        for release in plan.releases
    ]
    return Overview(plan=plan.serial, expires=published.expiries, releases=releases, vehicles=rows)


def _blindness(vehicle: Vehicle, from_alarms: Mapping[str, str]) -> list[str]:
    """Devices are often switched off before their gateway, so an offline vehicle's last heartbeat is left out."""
    reasons = {**({} if vehicle.online is False else vehicle.unwatched), **from_alarms}
    return [f"{source}: {reason}" for source, reason in reasons.items()]


def why_not_widen(release: Release, vehicles: Mapping[str, Vehicle]) -> str | None:
    """The reason against sending a release to more vehicles, if too many of those that tried it rejected it."""
    reasons = {
        name: trouble.reason
        for name, vehicle in vehicles.items()
        for trouble in troubles_of(vehicle)
        if trouble.sha256 == release.sha256
    }
    running = {name for name, vehicle in vehicles.items() if vehicle.update and vehicle.update.sha256 == release.sha256}
    tried = len(running | reasons.keys())
    if 100 * len(reasons) <= MAX_REJECTING_PERCENT * tried:
        return None
    name, reason = min(reasons.items())
    return f"{len(reasons)} of the {tried} vehicles that tried {release.version} rejected it ({name}: {reason})"
