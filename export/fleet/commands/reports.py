"""`fleet collect`, `status`, `page` and `retire`: what vehicles say."""

import logging
import signal
import time
from pathlib import Path

import click
import msgspec

from edge.recordings.output import printable
from export.fleet.collector import Collector
from export.fleet.commands.options import (
    broker_settings,
    collected,
    collected_if_any,
    quiet_after_option,
    repo_argument,
    reports_option,
    reports_path,
)
from export.fleet.database import AlarmFilter, open_reports
from export.fleet.display import history_text, overview_text
from export.fleet.overview import overview
from export.fleet.page import fleet_page
from export.fleet.repository import read_repository, refuse_if_served
from firmware_bridge.files import atomic_write, check_not_an_input
from firmware_bridge.flags import PATH

log = logging.getLogger(__name__)


@click.command()
@repo_argument
@click.option("--broker", metavar="URL", help="mqtts://HOST[:PORT], or mqtt:// for one without TLS.")
@click.option("--config", type=PATH, help="A file with an [mqtt] table like a vehicle's, for credentials.")
@click.option("--once", is_flag=True, help="Take all that the broker has kept, and end.")
@reports_option
def collect(repo: Path, broker: str | None, config: Path | None, once: bool, reports: Path | None) -> None:
    """Store vehicles' events, clips and heartbeats from the broker, until it is stopped.

    \b
    Example:
      roadwatch fleet collect repo --broker mqtts://mqtt.example.org
    """
    settings, path = broker_settings(broker, config), reports_path(repo, reports)
    with open_reports(path) as database:
        collector = Collector(settings, database)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, collector.stop)
        collector.run(once=once)
    click.echo(f"Took {collector.stored:,} messages into {path}.")


@click.command()
@repo_argument
@click.option("--vehicle", metavar="ID", help="Show one vehicle, with its history.")
@click.option("--all", "everything", is_flag=True, help="List every vehicle and every reason, however many.")
@click.option("--json", "as_json", is_flag=True, help="Write it all as JSON.")
@quiet_after_option
@reports_option
def status(
    repo: Path, vehicle: str | None, everything: bool, as_json: bool, quiet_after_h: float, reports: Path | None
) -> None:
    """Show who is in alarm, blind or silent, who runs what, who rejected it and why, and when the metadata expires.

    \b
    Example:
      roadwatch fleet status repo
    """
    published, now = read_repository(repo), time.time()
    with collected_if_any(repo, reports) as database:
        everyone = {vehicle: database.known_vehicle(vehicle)} if vehicle else database.vehicles(with_retired=True)
        vehicles = {name: each for name, each in everyone.items() if vehicle or not each.retired}
        open_alarms = database.alarms(AlarmFilter(only_open=True, vehicle=vehicle))
        seen = overview(published, vehicles, open_alarms, now, quiet_after_h * 3600)
        click.echo(msgspec.json.encode(seen) if as_json else overview_text(seen, now, everything=everything))
        if vehicle and not as_json:
            click.echo(f"\n{history_text(database.history(vehicle))}")
    for name, each in everyone.items():
        if now - (each.heard_since_retired or 0) < 86_400:
            log.warning(printable(f"{name} is retired, and still reports. `fleet retire --undo` takes it back."))
    if not everyone and not as_json:
        click.echo("\n`roadwatch fleet collect` stores vehicles' reports for this command.")


@click.command()
@repo_argument
@click.option("-o", "--output", type=PATH, required=True, help="The page to write.")
@quiet_after_option
@reports_option
def page(repo: Path, output: Path, quiet_after_h: float, reports: Path | None) -> None:
    """Write one offline page: vehicles by need of attention, open alarms, air-leak trends and releases.

    \b
    Example:
      roadwatch fleet page repo -o fleet.html
    """
    refuse_if_served(output, repo, "fleet's alarms")
    check_not_an_input(output, [reports_path(repo, reports)])
    with collected(repo, reports) as database, atomic_write(output) as file:
        file.write(fleet_page(read_repository(repo), database, time.time(), quiet_after_h * 3600).encode())
    click.echo(f"Wrote {output}.")


@click.command()
@repo_argument
@click.argument("vehicle")
@click.option("--undo", is_flag=True, help="Take the vehicle back into the fleet.")
@reports_option
def retire(repo: Path, vehicle: str, undo: bool, reports: Path | None) -> None:
    """Take a sold or renamed vehicle off the lists. The office's broker shuts it out, and its history is kept.

    \b
    Example:
      roadwatch fleet retire repo van-12
    """
    with collected(repo, reports) as database:
        database.retire(vehicle, None if undo else time.time())
    click.echo(printable(f"{vehicle} is {'back in the fleet' if undo else 'retired'}."))


COMMANDS = (collect, status, page, retire)
