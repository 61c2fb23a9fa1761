"""`roadwatch status`."""

import time
from contextlib import suppress
from pathlib import Path

import click
import msgspec

from edge.commands.options import state_option
from edge.daemon.status import current_status
from edge.daemon.status_text import render
from edge.system.state import StateFolder

_WATCH_PERIOD_S = 1.0


@click.command()
@state_option
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object on one line.")
@click.option("--watch", is_flag=True, help="Show it again every second, until Ctrl-C.")
def status(state: Path | None, as_json: bool, watch: bool) -> None:
    """Show each source's health and levels, and the daemon's bundle, memory and backlog.

    \b
    Example:
      roadwatch status --watch
    """
    folder = StateFolder.at(state)
    with suppress(KeyboardInterrupt):
        while True:
            current = current_status(folder)
            if watch and not as_json:
                click.clear()
            click.echo(msgspec.json.encode(current) if as_json else render(current))
            if not watch:
                return
            time.sleep(_WATCH_PERIOD_S)
