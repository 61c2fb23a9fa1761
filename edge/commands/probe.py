"""`roadwatch probe`."""

import logging
from collections.abc import Iterator
from typing import Any, get_args

import click

from edge.probe.report import report_on, stable_name
from edge.probe.search import BAUDS, USUAL_WAIT_S, Search
from edge.recordings.output import printable
from edge.system.toml_text import toml_pairs
from firmware_bridge.transports.transport import MAX_BAUD, Address, DataBits, LineSettings, Parity, StopBits

log = logging.getLogger(__name__)


@click.command()
@click.argument("port", required=False, type=Address)
@click.option("--ask", "may_ask", is_flag=True, help="Send known instruments' read requests, if it stays silent.")
@click.option("--baud", metavar="N", type=click.IntRange(50, MAX_BAUD), help="Try only this speed.")
@click.option("--data-bits", type=click.Choice(get_args(DataBits)))
@click.option("--parity", type=click.Choice(get_args(Parity), case_sensitive=False))
@click.option("--stop-bits", type=click.Choice(get_args(StopBits)))
@click.option(
    "--seconds", "wait_s", type=click.FloatRange(1, 3600), default=USUAL_WAIT_S, help="How long to wait for a frame."
)
def probe(port: Address | None, may_ask: bool, baud: int | None, wait_s: float, **framing: Any) -> None:
    """Find a port's speed and format, and print its table for the config. With no PORT, list the serial ports.

    It sends nothing, unless given --ask. All that it prints to stdout is TOML.

    \b
    Example:
      roadwatch probe
      roadwatch probe /dev/ttyUSB0 --ask >> config.toml
    """
    if port is None:
        click.echo("\n".join(_port_lines()) or "There is no serial port. Plug in the adapter, and see `dmesg | tail`.")
        return
    framing = {key: value for key, value in framing.items() if value}
    search = Search(port, LineSettings(**framing), [baud] if baud else BAUDS, wait_s, may_ask)
    log.info(f"Listening to {search.address}, for up to {wait_s:g} s.")
    kind, table, remarks = report_on(search.address, search.run(), **framing)
    lines = [*(f"# {remark}" for remark in remarks), f"[sources.{kind}]", *toml_pairs(table)]
    click.echo("\n".join(map(printable, lines)))


def _port_lines() -> Iterator[str]:
    from serial.tools import list_ports

    for port in sorted(list_ports.comports()):
        name = str(stable_name(port.device))
        about = [port.manufacturer, port.product, port.device if name != port.device else None]
        yield f"{name}  {', '.join(filter(None, about))}".rstrip()
