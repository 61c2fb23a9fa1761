"""`roadwatch score`: run a bundle over logs."""

import sys
from functools import partial
from pathlib import Path

import click

from edge.bundle.loaded import shared_bundle
from edge.commands.options import bundle_option, jobs_option, log_options, logs_argument
from edge.recordings.digests import json_lines, summary_lines, table_part, tally
from edge.recordings.reader import LogFiles
from edge.recordings.recording import LogOptions
from edge.recordings.replay import replay_shared
from edge.recordings.table_files import TableFile, is_table
from edge.system.progress import above_bars
from firmware_bridge.files import atomic_write, check_not_an_input
from firmware_bridge.flags import PATH


@click.command()
@logs_argument
@bundle_option
@click.option(
    "-o", "--output", type=PATH, help="Write the records here: as a table (.csv, .parquet), or else as JSON Lines."
)
@click.option("--summary", is_flag=True, help="Print events and totals, as on a terminal, even into a pipe.")
@jobs_option
@log_options
def score(logs: tuple[Path, ...], bundle: Path | None, output: Path | None, summary: bool, options: LogOptions) -> None:
    """Score logs, folders of logs, state folders or snapshots.

    Writes JSON Lines into a pipe, and a summary on a terminal.

    \b
    Example:
      roadwatch score survey.dat --bundle fleet.bundle -o records.jsonl
    """
    scored = partial(replay_shared, shared_bundle(bundle), LogFiles(logs, options))
    if output:
        check_not_an_input(output, [*logs, bundle, options.track])
        with atomic_write(output) as file:
            if is_table(output):
                TableFile(output, file).write(scored(table_part))
            else:
                file.writelines(scored(json_lines))
    elif summary or sys.stdout.isatty():
        for line in summary_lines(scored(tally)):
            with above_bars():
                click.echo(line)
    else:
        sys.stdout.buffer.writelines(scored(json_lines))
        sys.stdout.buffer.flush()
