"""`fleet publish`, `rollout`, `rollback` and `group`: each signs a new plan."""

import hashlib
import logging
import shlex
import tempfile
from pathlib import Path
from typing import Any

import click

from edge.bundle.loaded import load_bundle
from edge.monitors.kinds import UNTRAINED
from edge.recordings.output import printable
from edge.scoring.monitor import Bundle
from edge.update.repository import Plan, Release, bundle_name
from edge.update.settings import Terms
from export.compare.comparison import clip_reason, compare_on_clips
from export.fleet import planning
from export.fleet.clips import write_clips
from export.fleet.commands.options import collected_if_any, keys_option, repo_argument, reports_option
from export.fleet.database import AlarmFilter
from export.fleet.keys import Keys
from export.fleet.overview import why_not_widen
from export.fleet.publisher import Publisher, open_publisher
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.flags import PATH, flags_of

_percent_option = click.option("--percent", metavar="N", type=click.FloatRange(0, 100), help="The share of vehicles.")
_force_option = click.option("--force", is_flag=True, help="Go on even though vehicles are rejecting the release.")
_retry_option = click.option("--retry", is_flag=True, help="Have vehicles that rejected the release try it again.")

log = logging.getLogger(__name__)


def _sign(publisher: Publisher, plan: Plan, repo: Path, reports: Path | None, force: bool) -> None:
    if not force and (widened := planning.widened(publisher.published.plan, plan)):
        with collected_if_any(repo, reports) as database:
            vehicles = database.vehicles()
        if not vehicles:
            log.warning("No vehicle's report has been collected, so nothing shows whether the release is sound.")
        for release in widened:
            if reason := why_not_widen(release, vehicles):
                raise RoadwatchError(f"{printable(reason)}. See `roadwatch fleet status`, or add --force to go on.")
    publisher.sign(plan)


def _say_reach(plan: Plan, version: str) -> None:
    reach = planning.reach_of(plan, planning.find_release(plan, version))
    click.echo(printable(f"Signed the rollout plan. Release {version} goes to: {reach}."))


def _warn_of_lost_monitors(plan: Plan, version: str) -> None:
    release = planning.find_release(plan, version)
    current = [other for other in plan.releases[: plan.releases.index(release)] if other.percent == planning.EVERYONE]
    for name in current[-1].monitors if current else ():
        if name not in (*release.monitors, *release.terms.drop_monitors, *(spec.name for spec in UNTRAINED)):
            log.warning(f"{version} has no {name} model, so vehicles that run one refuse it. See --drop-monitor.")


def _terms_by_clips(repo: Path, reports: Path | None, plan: Plan, new: Bundle) -> dict[str, Any]:
    """A vehicle's trial may meet no alarm at all, so the release is first compared with the current one."""
    current = [release for release in plan.releases if release.percent == planning.EVERYONE]
    with collected_if_any(repo, reports) as database, tempfile.TemporaryDirectory() as scratch:
        written = [write_clips(database, AlarmFilter(label=label), Path(scratch)) for label in ("true", "false")]
        if not current or not any(written):
            return {}
        clips = compare_on_clips(load_bundle(repo / bundle_name(current[-1].sha256)), new, Path(scratch))
    if worse := [clip for clip in clips if clip.is_worse]:
        reasons = "; ".join(map(clip_reason, worse[:5])) + f"; and {len(worse) - 5} more" * (len(worse) > 5)
        raise RoadwatchError(printable(f"It does worse than {current[-1].version}: {reasons}. Add --force to go on."))
    dropped = sum(bool(clip.label is False and clip.old and not clip.new) for clip in clips)
    kept = sum(bool(clip.label and clip.new) for clip in clips)
    click.echo(f"On the labelled clips it raises {kept:,} true alarms, and drops {dropped:,} false ones.")
    if dropped:
        click.echo("So on trial it may be quiet where the live release alarms. The trial's other checks stay on.")
    return {"max_missed_percent": 100.0} if dropped else {}


@click.command()
@repo_argument
@click.argument("bundle", type=PATH)
@keys_option
@_percent_option
@flags_of(Terms, "term_changes")
@reports_option
@click.option(
    "--force", is_flag=True, help="Go on even though it does worse on the labelled clips, or is being rejected."
)
def publish(
    repo: Path,
    bundle: Path,
    keys: Path,
    percent: float | None,
    reports: Path | None,
    force: bool,
    term_changes: dict[str, Any],
) -> None:
    """Check a bundle and add it as a release. Without --percent, the first goes to all vehicles and others to none.

    \b
    Example:
      roadwatch fleet publish repo fleet.bundle --keys keys --percent 20
    """
    loaded, data = load_bundle(bundle), bundle.read_bytes()
    version, monitors = str(loaded.version), tuple(model.spec.name for model in loaded.models)
    release = Release(version=version, sha256=hashlib.sha256(data).hexdigest(), size_bytes=len(data), monitors=monitors)
    with open_publisher(repo, Keys(keys)) as publisher:
        plan = planning.with_release(publisher.published.plan, release)
        if plan != publisher.published.plan and not force:
            term_changes = _terms_by_clips(repo, reports, publisher.published.plan, loaded) | term_changes
        plan = planning.with_terms(plan, version, term_changes)
        if percent is not None:
            plan = planning.with_percent(plan, version, percent)
        _warn_of_lost_monitors(plan, version)
        publisher.store_bundle(data)
        _sign(publisher, plan, repo, reports, force)
    _say_reach(plan, version)
    if not planning.find_release(plan, version).percent:
        command = shlex.join(["roadwatch", "fleet", "rollout", str(repo), "--keys", str(keys), f"--version={version}"])
        click.echo(f"It is staged. To start the rollout:\n  {command} --percent 20")


@click.command()
@repo_argument
@keys_option
@click.option("--version", metavar="TEXT", help="The release.  [default: the newest]")
@_percent_option
@click.option("--group", "groups", metavar="NAME", multiple=True, help="Send it to this group too.")
@click.option("--ungroup", metavar="NAME", multiple=True, help="Stop sending it to this group.")
@click.option(
    "--pin", metavar="VEHICLE", multiple=True, help="Hold this vehicle at the release, whatever else changes."
)
@click.option("--unpin", metavar="VEHICLE", multiple=True, help="Let this vehicle follow the rollout again.")
@_retry_option
@flags_of(Terms, "term_changes")
@reports_option
@_force_option
def rollout(
    repo: Path,
    keys: Path,
    version: str | None,
    percent: float | None,
    groups: tuple[str, ...],
    ungroup: tuple[str, ...],
    pin: tuple[str, ...],
    unpin: tuple[str, ...],
    retry: bool,
    reports: Path | None,
    force: bool,
    term_changes: dict[str, Any],
) -> None:
    """Change whom a release goes to, or its terms. It will not widen one that vehicles are rejecting.

    \b
    Example:
      roadwatch fleet rollout repo --keys keys --percent 100
      roadwatch fleet rollout repo --keys keys --group depot-north --pin van-7
    """
    if percent is None and not any((groups, ungroup, pin, unpin, retry, term_changes)):
        raise click.UsageError("Say what to change, as with --percent 20.")
    with open_publisher(repo, Keys(keys)) as publisher:
        plan = publisher.published.plan
        version = planning.find_release(plan, version).version
        plan = planning.with_terms(plan, version, term_changes)
        plan = planning.with_pins(planning.with_groups(plan, version, groups, ungroup), version, pin, unpin)
        if percent is not None:
            plan = planning.with_percent(plan, version, percent)
        _sign(publisher, planning.with_retry(plan, version) if retry else plan, repo, reports, force)
    _say_reach(plan, version)


@click.command()
@repo_argument
@keys_option
@click.option("--to", metavar="VERSION", help="The release to return to.  [default: the last that went to everyone]")
@_retry_option
@reports_option
@_force_option
def rollback(repo: Path, keys: Path, to: str | None, retry: bool, reports: Path | None, force: bool) -> None:
    """Return the fleet to an earlier release, and withdraw those after it.

    \b
    Example:
      roadwatch fleet rollback repo --keys keys
    """
    with open_publisher(repo, Keys(keys)) as publisher:
        version = to or planning.rollback_target(publisher.published.plan).version
        plan = planning.rolled_back(publisher.published.plan, version)
        _sign(publisher, planning.with_retry(plan, version) if retry else plan, repo, reports, force)
    _say_reach(plan, version)
    if held := sum(pinned != version for pinned in plan.pins.values()):
        log.warning(f"Vehicles pinned to other releases stay there: {held}. `fleet rollout --unpin` frees one.")


@click.command()
@repo_argument
@click.argument("name")
@click.argument("vehicles", metavar="[VEHICLE]...", nargs=-1)
@keys_option
@reports_option
@_force_option
def group(repo: Path, name: str, vehicles: tuple[str, ...], keys: Path, reports: Path | None, force: bool) -> None:
    """Set the vehicles of a named group. With none, remove the group.

    \b
    Example:
      roadwatch fleet group repo depot-north van-1 van-2 --keys keys
    """
    with open_publisher(repo, Keys(keys)) as publisher:
        _sign(publisher, planning.with_members(publisher.published.plan, name, vehicles), repo, reports, force)
    click.echo(printable(f"Signed the rollout plan. Group {name} has {len(set(vehicles))} vehicles."))


COMMANDS = (publish, rollout, rollback, group)
