"""`fleet enrol` and `person`: the vehicles and the people that the office lets in."""

import secrets
from pathlib import Path

import click
import msgspec

from edge.daemon.config import Config
from edge.recordings.output import printable
from edge.system.enrolment import Enrolment
from export.fleet.commands.options import repo_argument, reports_option, reports_path
from export.fleet.database import open_reports
from export.fleet.logins import MIN_PASSWORD_CHARACTERS, put_person, put_vehicle, remove_person
from export.fleet.office_folder import OfficeFolder
from export.fleet.repository import refuse_if_served
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import check_not_an_input, write_file
from firmware_bridge.flags import PATH


@click.command()
@repo_argument
@click.argument("vehicle")
@click.option("-o", "--output", metavar="ENROLMENT", type=PATH, required=True, help="The file to write.")
@reports_option
def enrol(repo: Path, vehicle: str, output: Path, reports: Path | None) -> None:
    """Write the one file that a vehicle needs: its id, its login, the root of trust and the office's addresses.

    \b
    Example:
      roadwatch fleet enrol repo van-12 -o van-12.enrolment
    """
    reports = reports_path(repo, reports)
    refuse_if_served(output, repo, "vehicle's password")
    check_not_an_input(output, [reports])
    try:
        Config(vehicle=vehicle)
    except ValueError as error:
        raise RoadwatchError(f"{error}.") from error
    folder = OfficeFolder.beside(repo)
    if (addresses := folder.addresses()) is None:
        raise RoadwatchError(f"Start `roadwatch office {repo}` first, so that its addresses are known.")
    enrolment = Enrolment(
        vehicle=vehicle,
        broker_host=addresses.broker_host,
        broker_port=addresses.broker_port,
        broker_tls=addresses.broker_tls,
        topic_prefix=addresses.topic_prefix,
        password=secrets.token_urlsafe() if addresses.is_own_broker else None,
        broker_authority=addresses.broker_authority,
        update_url=f"{addresses.url}repo",
        update_authority=folder.authority.read_text("utf-8") if addresses.is_own_certificate else None,
        root=(repo / "root.json").read_text("utf-8"),
    )
    # A login is replaced only once the file that holds the new one is safe.
    with open_reports(reports) as database, database.transaction():
        is_again = put_vehicle(database, vehicle, enrolment.password)
        write_file(output, msgspec.json.format(msgspec.json.encode(enrolment)), 0o600)
    click.echo(f"Wrote {output}, for the office at {addresses.url}. On the gateway: sudo roadwatch setup {output.name}")
    if is_again:
        click.echo(f"{vehicle}'s earlier enrolment no longer works.")
    if not addresses.is_own_broker:
        click.echo("The broker is your own, so add the vehicle's login there, and to its [mqtt] table.")


@click.command()
@repo_argument
@click.argument("name")
@click.option("--look-only", is_flag=True, help="They may see the pages, and not deal with alarms.")
@click.option("--remove", is_flag=True, help="They may no longer sign in.")
@reports_option
def person(repo: Path, name: str, look_only: bool, remove: bool, reports: Path | None) -> None:
    """Let a person sign in to the office, or change their password. It asks for the password.

    \b
    Example:
      roadwatch fleet person repo workshop
    """
    asking = f"A password of at least {MIN_PASSWORD_CHARACTERS} characters"
    with open_reports(reports_path(repo, reports)) as database:
        if remove:
            remove_person(database, name)
        else:
            put_person(database, name, click.prompt(asking, hide_input=True), may_act=not look_only)
    click.echo(printable(f"{name} may {'no longer sign in' if remove else 'look' if look_only else 'look and act'}."))


COMMANDS = (enrol, person)
