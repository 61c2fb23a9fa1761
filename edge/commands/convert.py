"""`roadwatch convert`: show what the reader makes of logs, and write that as one table."""

from collections import deque
from contextlib import nullcontext
from pathlib import Path

import click

from edge.commands.options import jobs_option, log_options, logs_argument
from edge.recordings.conversion import Conversion
from edge.recordings.reader import LogFiles
from edge.recordings.recording import LogOptions
from edge.recordings.table_files import TableFile
from edge.recordings.trips import write_trips
from firmware_bridge.files import atomic_write, check_not_an_input
from firmware_bridge.flags import PATH


@click.command()
@logs_argument
@click.option(
    "-o", "--output", metavar="TABLE", type=PATH, help="Write it here, as .csv or .parquet. Without it, only look."
)
@click.option("--trips", is_flag=True, help="Write a row of air counters for each trip. Each LOG is one truck.")
@jobs_option
@log_options
def convert(logs: tuple[Path, ...], output: Path | None, trips: bool, options: LogOptions) -> None:
    """Write logs, tracks or journals as one clean table, and say what was understood.

    The table has `time` in seconds since 1970, then each channel as `name (unit)`. A missing value is an empty cell.

    \b
    Example:
      roadwatch convert drive.xlsx -o drive.csv
      roadwatch convert trucks/* --trips -o trips.csv
    """
    if output:
        check_not_an_input(output, [*logs, options.track])
    with atomic_write(output) if output else nullcontext() as file:
        table = TableFile(output, file) if output and file else None
        if trips:
            account = write_trips(logs, options, table)
            account.append(f"Wrote a row for each trip to {output}." if output else "Add -o TRIPS.csv to write them.")
        else:
            conversion = Conversion()
            parts = conversion.parts(LogFiles(logs, options))
            if table:
                table.write(parts, conversion.headings)
            else:
                deque(parts, maxlen=0)
            account = list(conversion.account())
    for line in account:
        click.echo(line, err=output is not None and not output.is_file())
