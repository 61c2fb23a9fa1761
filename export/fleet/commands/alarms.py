"""`fleet alarms`, `close`, `label` and `clips`: what vehicles raised, and whether they were right."""

import csv
import functools
import getpass
import io
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from edge.recordings.output import printable, spreadsheet_cell
from export.fleet.actions import Action, Deed, act
from export.fleet.alarms import Alarm
from export.fleet.clips import write_clips
from export.fleet.commands.options import collected, repo_argument, reports_option
from export.fleet.database import AlarmFilter, Reports
from export.fleet.display import alarms_text
from export.fleet.repository import refuse_if_served
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.flags import PATH, Command
from firmware_bridge.timing import utc_text

SHOWN_ON_A_TERMINAL = 100
_BOOLEAN_CELLS = {False: "false", True: "true", None: ""}
_ALARMS_A_WRITE = 1000
_LABEL = click.Choice(("false", "true", "none"), case_sensitive=False)
_FIELDS = ("vehicle", "id", "time", "ended", "open", "label", "event", "monitor", "source", "bundle", "summary")
_WORD_FIELDS = ("severity", "title", "advice", "ended_by", "forgotten", "time_unsure")
_Item = TypeVar("_Item")
_whose_option = click.option("--vehicle", metavar="ID", help="Whose alarm it is, if two vehicles have sent that id.")


def _seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise click.BadParameter("write it as 2027-01-31 or 2027-01-31T14:00") from error
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _filter_options(command: Command) -> Command:
    """Add an option for each field of `AlarmFilter` that a user can set."""
    for option in (
        click.option("--until", metavar="DATE", callback=_seconds, help="Raised before this, in UTC."),
        click.option("--since", metavar="DATE", callback=_seconds, help="Raised at or after this, in UTC."),
        click.option("--label", type=_LABEL, help="With this label."),
        click.option("--bundle", metavar="VERSION", help="Raised by this release."),
        click.option("--monitor", metavar="NAME", help="Raised by this monitor."),
        click.option("--vehicle", metavar="ID", help="Of this vehicle."),
        click.option("--open", "only_open", is_flag=True, help="Only alarms that have not ended."),
    ):
        command = option(command)
    return command


def _checked(database: Reports, wanted: AlarmFilter) -> AlarmFilter:
    if wanted.vehicle is not None:
        database.known_vehicle(wanted.vehicle)
    return wanted


@click.command()
@repo_argument
@_filter_options
@click.option("--json", "as_json", is_flag=True, help="Write a JSON list, with each alarm's event.")
@click.option("--csv", "as_csv", is_flag=True, help="Write CSV for a spreadsheet.")
@reports_option
def alarms(repo: Path, as_json: bool, as_csv: bool, reports: Path | None, **filters: Any) -> None:
    """List the fleet's alarms, oldest first.

    \b
    Example:
      roadwatch fleet alarms repo --open
    """
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    with collected(repo, reports) as database:
        wanted = _checked(database, AlarmFilter(**filters))
        if as_json:
            _write_json(database, wanted)
        elif as_csv:
            _write_csv(database, wanted)
        else:
            newest = SHOWN_ON_A_TERMINAL if sys.stdout.isatty() else -1
            found = list(database.alarms(wanted, newest=newest))
            click.echo(alarms_text(found) if found else "No alarms.")
            if len(found) == newest:
                click.echo(f"These are the newest {newest}. Add a filter, or pipe this into `less` to see them all.")


def _write_json(database: Reports, wanted: AlarmFilter) -> None:
    with_clips, values_of = database.ids_with_clips(wanted), attrgetter(*_FIELDS, *_WORD_FIELDS)

    def encoded(alarm: Alarm) -> bytes:
        fields = dict(zip((*_FIELDS, *_WORD_FIELDS), values_of(alarm), strict=True))
        fields["clip"] = (alarm.vehicle, alarm.id) in with_clips
        fields["record"] = msgspec.Raw(database.record_of(alarm) or b"null")
        return msgspec.json.encode(fields)

    stream = sys.stdout.buffer
    stream.write(b"[")
    for number, batch in enumerate(_batches(database.alarms(wanted))):
        stream.write(b",\n" * bool(number) + b",\n".join(map(encoded, batch)))
    stream.write(b"]\n")
    stream.flush()


def _write_csv(database: Reports, wanted: AlarmFilter) -> None:
    with_clips = database.ids_with_clips(wanted)
    cells = (_cells(alarm, (alarm.vehicle, alarm.id) in with_clips) for alarm in database.alarms(wanted))
    for batch in _batches(chain([(*_FIELDS, "clip", *_WORD_FIELDS)], cells)):
        text = io.StringIO()
        # Every cell is quoted, or a spreadsheet that splits at `;` would find formulas.
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(batch)
        click.echo(text.getvalue().encode(), nl=False)  # As text, Windows would double each line's carriage return.


def _batches(found: Iterator[_Item]) -> Iterator[list[_Item]]:
    """Under PYTHONUNBUFFERED, as in most containers, a write for each alarm would be a system call."""
    while batch := list(islice(found, _ALARMS_A_WRITE)):
        yield batch


def _cells(alarm: Alarm, has_clip: bool) -> tuple[object, ...]:
    """The cells are in the order of `_FIELDS`, `clip` and `_WORD_FIELDS`."""
    return (
        _repeated_text_cell(alarm.vehicle),
        _text_cell(alarm.id),
        utc_text(alarm.time),
        alarm.ended and utc_text(alarm.ended),
        _BOOLEAN_CELLS[alarm.open],
        _BOOLEAN_CELLS[alarm.label],
        *map(_repeated_text_cell, (alarm.event, alarm.monitor, alarm.source, alarm.bundle)),
        _text_cell(alarm.summary),
        _BOOLEAN_CELLS[has_clip],
        *map(_repeated_text_cell, (alarm.severity, alarm.title, alarm.advice, alarm.ended_by)),
        _BOOLEAN_CELLS[alarm.forgotten],
        _BOOLEAN_CELLS[alarm.time_unsure],
    )


def _text_cell(text: str | None) -> object:
    return spreadsheet_cell(printable(text or ""))


_repeated_text_cell = functools.cache(_text_cell)


def _one_alarm(database: Reports, alarm_id: str, vehicle: str | None) -> Alarm:
    found = list(database.alarms(_checked(database, AlarmFilter(id=alarm_id, vehicle=vehicle)), newest=2))
    if not found:
        raise RoadwatchError(f"No alarm has the id {alarm_id!r}. `roadwatch fleet alarms` lists them.")
    if len(found) > 1:
        names = " and ".join(repr(alarm.vehicle) for alarm in found)
        raise RoadwatchError(f"Both {names} sent an alarm with that id. Say which with --vehicle.")
    return found[0]


@click.command()
@repo_argument
@click.argument("alarm_id", metavar="ID")
@_whose_option
@reports_option
def close(repo: Path, alarm_id: str, vehicle: str | None, reports: Path | None) -> None:
    """Close an alarm that has been dealt with. It opens again if its vehicle finds the fault again.

    \b
    Example:
      roadwatch fleet close repo 5f0c2a91b7e4-air-1
    """
    with collected(repo, reports) as database, database.transaction():
        if (alarm := _one_alarm(database, alarm_id, vehicle)).open:
            act(database, alarm, Action(time.time(), getpass.getuser(), "close"))
    click.echo(printable(f"{'Closed' if alarm.open else 'Closed already'}: {alarm.vehicle}, {alarm.summary}"))


@click.command()
@repo_argument
@click.argument("alarm_id", metavar="ID")
@click.argument("answer", metavar="false|true|none", type=_LABEL)
@_whose_option
@reports_option
def label(repo: Path, alarm_id: str, answer: Deed, vehicle: str | None, reports: Path | None) -> None:
    """Say whether an alarm was false or true. `none` takes that back.

    \b
    Example:
      roadwatch fleet label repo 5f0c2a91b7e4-sensors-1 false
    """
    with collected(repo, reports) as database, database.transaction():
        alarm = _one_alarm(database, alarm_id, vehicle)
        act(database, alarm, Action(time.time(), getpass.getuser(), answer))
        has_clip = database.clip_of(alarm.vehicle, alarm.id) is not None
    note = "" if has_clip else " No clip of it has arrived, so training cannot use it."
    click.echo(printable(f"Labelled {answer}: {alarm.vehicle}, {alarm.summary.rstrip('.')}.{note}"))


@click.command()
@repo_argument
@click.option("-o", "--output", metavar="DIR", type=PATH, required=True, help="The folder to write them in.")
@_filter_options
@reports_option
def clips(repo: Path, output: Path, reports: Path | None, **filters: Any) -> None:
    """Write the readings around each alarm as a log, with its label.

    \b
    Example:
      roadwatch fleet clips repo -o clips
    """
    refuse_if_served(output, repo, "clips")
    with collected(repo, reports) as database:
        counts = write_clips(database, _checked(database, AlarmFilter(**filters)), output)
    labelled = f"{counts[False]:,} labelled false, {counts[True]:,} true"
    click.echo(f"Clips in {output}: {labelled} and {counts[None]:,} unlabelled.")


COMMANDS = (alarms, close, label, clips)
