"""The changes that an operator makes to a plan. No I/O. Each raises RoadwatchError if it makes no sense."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from edge.update.repository import Plan, Release
from firmware_bridge.errors import RoadwatchError

EVERYONE = 100.0


def find_release(plan: Plan, version: str | None) -> Release:
    """The release of that version, or else the newest."""
    if not plan.releases:
        raise RoadwatchError("Nothing is published yet. Start with `roadwatch fleet publish`.")
    for release in reversed(plan.releases):
        if version in (None, release.version):
            return release
    latest = ", ".join(release.version for release in plan.releases[-10:])
    raise RoadwatchError(f"No release is called {version!r}. The latest are {latest}.")


def with_release(plan: Plan, release: Release) -> Plan:
    """Add a release. The first goes to every vehicle and later ones to none. The same bundle again changes nothing."""
    for known in plan.releases:
        if known.sha256 == release.sha256:
            return plan
        if known.version == release.version:
            raise RoadwatchError(
                f"Another bundle is already published as {release.version}. Export this one with a new --version."
            )
    return replace(plan, releases=(*plan.releases, replace(release, percent=0.0 if plan.releases else EVERYONE)))


def with_percent(plan: Plan, version: str, percent: float) -> Plan:
    """Set a release's share. At 100% earlier partial rollouts end, so that a rollback never uncovers one of them."""
    earlier, release, later = _around(plan, version)
    if not 0 <= percent <= EVERYONE:
        raise RoadwatchError(f"A percentage is a number from 0 to 100, and not {percent}.")
    if percent and (cover := next((other for other in later if other.percent == EVERYONE), None)):
        raise RoadwatchError(
            f"{cover.version} is newer and goes to every vehicle. To go back, use `fleet rollback --to {version}`."
        )
    if percent == EVERYONE:
        earlier = tuple(other if other.percent == EVERYONE else _withdrawn(other) for other in earlier)
    return replace(plan, releases=(*earlier, replace(release, percent=percent), *later))


def with_groups(plan: Plan, version: str, add: Collection[str], remove: Collection[str]) -> Plan:
    if unknown := {*add, *remove} - plan.groups.keys():
        raise RoadwatchError(f"No group is called {min(unknown)!r}. Name its vehicles with `roadwatch fleet group`.")
    return _changed(plan, version, groups=tuple(sorted({*find_release(plan, version).groups, *add} - {*remove})))


def with_pins(plan: Plan, version: str, pin: Collection[str], unpin: Collection[str]) -> Plan:
    if unknown := set(unpin) - plan.pins.keys():
        raise RoadwatchError(f"{min(unknown)!r} is not pinned. `roadwatch fleet status` shows the pins.")
    kept = {vehicle: pinned for vehicle, pinned in plan.pins.items() if vehicle not in unpin}
    return replace(plan, pins=kept | dict.fromkeys(pin, version))


def with_terms(plan: Plan, version: str, changes: Mapping[str, Any]) -> Plan:
    return _changed(plan, version, terms=replace(find_release(plan, version).terms, **changes))


def with_retry(plan: Plan, version: str) -> Plan:
    return _changed(plan, version, attempt=find_release(plan, version).attempt + 1)


def with_members(plan: Plan, group: str, vehicles: Collection[str]) -> Plan:
    """Set a group's vehicles. With none, the group is gone."""
    if vehicles:
        return replace(plan, groups=plan.groups | {group: frozenset(vehicles)})
    for release in plan.releases:
        plan = with_groups(plan, release.version, (), [group])
    return replace(plan, groups={name: members for name, members in plan.groups.items() if name != group})


def rollback_target(plan: Plan) -> Release:
    """Of the releases before the newest one in use, return the last that went to every vehicle."""
    out = [release for release in plan.releases if release.percent or release.groups]
    complete = [release for release in out[:-1] if release.percent == EVERYONE]
    if not complete:
        raise RoadwatchError("No earlier release went to every vehicle. Name the one to return to with --to.")
    return complete[-1]


def rolled_back(plan: Plan, version: str) -> Plan:
    """Send a release to everyone, and withdraw all that came after it. Pins stay."""
    earlier, release, later = _around(plan, version)
    if not later:
        raise RoadwatchError(f"{version} is the newest release. To send it out, use `fleet rollout --percent`.")
    return with_percent(replace(plan, releases=(*earlier, release, *map(_withdrawn, later))), version, EVERYONE)


def widened(before: Plan, after: Plan) -> list[Release]:
    """The releases that `after` offers to vehicles to which `before` did not."""
    return [
        new
        for old, new in zip(before.releases, after.releases, strict=False)
        if old.percent < EVERYONE and (new.percent > old.percent or _named(after, new) - _named(before, old))
    ]


def reach_of(plan: Plan, release: Release) -> str:
    """Whom a release goes to, in words."""
    _, _, later = _around(plan, release.version)
    superseded = any(other.percent == EVERYONE for other in later)
    parts = ["superseded"] if superseded else [f"{release.percent:g}%", *(f"group {name}" for name in release.groups)]
    if pinned := sorted(vehicle for vehicle, version in plan.pins.items() if version == release.version):
        parts.append(f"pinned: {', '.join(pinned[:5])}" + (f" and {len(pinned) - 5} more" if pinned[5:] else ""))
    return ", ".join(parts)


def _named(plan: Plan, release: Release) -> set[str]:
    pinned = {vehicle for vehicle, version in plan.pins.items() if version == release.version}
    return pinned.union(*(plan.groups[group] for group in release.groups))


def _withdrawn(release: Release) -> Release:
    return replace(release, percent=0.0, groups=())


def _around(plan: Plan, version: str) -> tuple[tuple[Release, ...], Release, tuple[Release, ...]]:
    index = plan.releases.index(find_release(plan, version))
    return plan.releases[:index], plan.releases[index], plan.releases[index + 1 :]


def _changed(plan: Plan, version: str, **fields: Any) -> Plan:
    earlier, release, later = _around(plan, version)
    return replace(plan, releases=(*earlier, replace(release, **fields), *later))
