"""`roadwatch probe`."""

import logging
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

import click
from serial.tools import list_ports

from edge.probe.search import BAUDS, Reception, Search
from edge.recordings.output import printable
from edge.system.toml_text import toml_pairs
from firmware_bridge.channels import CH4, LATITUDE, POSITION, find_column, find_columns
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Block
from firmware_bridge.profiles import load_profile
from firmware_bridge.timing import is_date
from firmware_bridge.transports.transport import MAX_BAUD, Address, DataBits, LineSettings, Parity, StopBits

_STABLE_NAMES = ("/dev/serial/by-id/*", "/dev/serial/by-path/*", "/dev/serial[0-9]")
_SHOWN_FRAMES, _SHOWN_CHANNELS = 3, 6

log = logging.getLogger(__name__)


@click.command()
@click.argument("port", required=False, type=Address)
@click.option("--ask", "may_ask", is_flag=True, help="Send known instruments' read requests, if it stays silent.")
@click.option("--baud", metavar="N", type=click.IntRange(50, MAX_BAUD), help="Try only this speed.")
@click.option("--data-bits", type=click.Choice(get_args(DataBits)))
@click.option("--parity", type=click.Choice(get_args(Parity), case_sensitive=False))
@click.option("--stop-bits", type=click.Choice(get_args(StopBits)))
@click.option("--seconds", "wait_s", type=click.FloatRange(1, 3600), default=25, help="How long to wait for a frame.")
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
    if port.scheme == "mqtt":
        port = load_profile("li7810").address(port)  # The one broker whose topic is known.
    framing = {key: value for key, value in framing.items() if value}
    log.info(f"Listening to {port}, for up to {wait_s:g} s.")
    heard = Search(port, LineSettings(**framing), [baud] if baud else BAUDS, wait_s, may_ask).run()
    stable = port if port.scheme else _stable_names().get(Path(port).resolve(), Path(port))
    lines = _report(heard, {"port": stable, "baud": heard.baud, **framing})
    # Names and values come from a device, and must not be able to steer the terminal.
    click.echo("\n".join(map(printable, lines)))


def _stable_names() -> dict[Path, Path]:
    """By device, the best name that stays the same when it is plugged in again."""
    return {link.resolve(): link for names in reversed(_STABLE_NAMES) for link in Path("/").glob(names.lstrip("/"))}


def _port_lines() -> Iterator[str]:
    stable = _stable_names()
    for port in sorted(list_ports.comports()):
        name = stable.get(Path(port.device), port.device)
        about = [port.manufacturer, port.product, port.device if name != port.device else None]
        yield f"{name}  {', '.join(filter(None, about))}".rstrip()


def _report(heard: Reception, line: dict[str, Any]) -> Iterator[str]:
    identity = heard.identity
    assert identity
    device, blocks = identity.table.get("device"), identity.blocks
    what = load_profile(device).description if device else f"a device that sends the {identity.table['format']} format"
    if not blocks and not identity.needs_no_frames:
        raise RoadwatchError(f"This is {what}, but no frame came: {identity.why_no_frames}. Then try again.")
    yield f"# This is {what}{f', at {heard.baud} baud' if heard.baud else ''}."
    if blocks:
        yield f"# {identity.frames:,} frames came{_rate(heard, blocks)}. The last:"
        yield from [f"#   {text}" for block in blocks[-_SHOWN_FRAMES:] for text in _frames(block)][-_SHOWN_FRAMES:]
    else:
        yield "# It named itself. Its frames come once the daemon asks for them."
    yield from (f"# {note}" for note in identity.notes)
    channels = blocks[-1].layout.channels if blocks else ()
    kinds = ((CH4, "analyser"), (LATITUDE, "gps"))
    name = next((name for channel, name in kinds if find_column(channel, channels) is not None), device or "device")
    yield f"[sources.{name}]"
    yield from toml_pairs(line | identity.table)


def _rate(heard: Reception, blocks: list[Block]) -> str:
    """By the frames' own times if they have them, since those are exact."""
    times_s = [time_s for block in blocks for time_s in block.time_s if time_s is not None]
    if len(moments_s := set(times_s)) > 1:
        return f", {(len(moments_s) - 1) / (max(moments_s) - min(moments_s)):.3g} a second by its own clock"
    frames = sum(map(len, blocks))
    return f", about {frames / heard.span_s:.2g} a second" if frames > 1 else ""


def _frames(block: Block) -> Iterator[str]:
    channels, block = block.layout.channels, block[-_SHOWN_FRAMES:]
    first = [index for index in find_columns((CH4, *POSITION[:2]), channels) if index is not None]
    shown = tuple(dict.fromkeys([*first, *range(len(channels))]))[:_SHOWN_CHANNELS]
    for time_s, values in zip(block.time_s, block.cells.numbers(shown).tolist(), strict=True):
        pairs = zip((channels[index] for index in shown), values, strict=True)
        cells = [
            f"{channel.name} {value:.7g} {channel.unit}".rstrip() for channel, value in pairs if math.isfinite(value)
        ]
        stamp = f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M:%S}  " if is_date(time_s) else ""
        yield stamp + ", ".join(cells)
