"""Options that several commands share."""

import functools
from pathlib import Path
from typing import Any

import click

from edge.bundle.budget import DEFAULT_BUDGET_MIB
from edge.scoring.facts import SourceFacts
from edge.system.jobs import limit_jobs
from edge.system.state import STATE_HELP
from firmware_bridge.flags import PATH, Command, flags_of

state_option = click.option("--state", metavar="DIR", type=PATH, help=STATE_HELP)
logs_argument = click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=PATH)
bundle_option = click.option("--bundle", type=PATH, help="The models to run. Without one, those that need no training.")
jobs_option = click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(min=1),
    callback=lambda _context, _option, most: limit_jobs(most),
    expose_value=False,
    help="How many processors to use. The result is the same.  [default: all]",
)
memory_budget_option = click.option(
    "--memory-budget",
    "memory_budget_mib",
    metavar="MIB",
    type=click.FloatRange(min=1),
    default=DEFAULT_BUDGET_MIB,
    help="The most memory that the daemon may use.",
)


def log_options(command: Command) -> Command:
    """Add the options that say how to read logs. The command gets them as one argument, `options: LogOptions`."""
    from edge.recordings.recording import LogOptions  # `run` shares this module, and reads no logs.

    @functools.wraps(command)
    def with_options(facts: dict[str, Any], track: Path | None, **arguments: Any) -> None:
        command(options=LogOptions(SourceFacts(**facts), track, arguments.get("output")), **arguments)

    track_option = click.option("--track", type=PATH, help="A GPS track (NMEA, GPX or CSV) to join by time.")
    return track_option(flags_of(SourceFacts, "facts")(with_options))
