"""`roadwatch emulate`."""

import logging
import math
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from firmware_bridge.emulator.device import Device, usual_device
from firmware_bridge.emulator.faults import FaultKind, InjectedFault
from firmware_bridge.emulator.instrument import Instrument, make_instrument
from firmware_bridge.emulator.listener import Listener
from firmware_bridge.emulator.pace import UNTIMED_RATE_HZ, Pace
from firmware_bridge.emulator.player import Emulator
from firmware_bridge.emulator.ports import Adapter, EmulatedPort, Terminal
from firmware_bridge.emulator.writers import WrittenFormat
from firmware_bridge.flags import PATH, flags_of
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.profiles import DEVICES
from firmware_bridge.transports.transport import DEFAULT_BAUD, MAX_BAUD, LineSettings, listening_address

log = logging.getLogger(__name__)

_SLOWEST = 0.0001
_FAULT_FORM = (
    f"Write KIND,KEY=VALUE,... with a kind from {', '.join(get_args(FaultKind))}, "
    f"and keys from {', '.join(InjectedFault.__struct_fields__[1:])}."
)


def _faults(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[InjectedFault]:
    faults = []
    for text in texts:
        kind, *settings = text.split(",")
        fields = {key.strip(): value.strip() for key, _, value in (setting.partition("=") for setting in settings)}
        try:
            faults.append(msgspec.convert({"kind": kind, **fields}, InjectedFault, strict=False))
        except msgspec.ValidationError as error:
            raise click.BadParameter(f"{text!r}: {error}. {_FAULT_FORM}") from error
    return faults


def _pace(rate_hz: float | None, speed: float | None, baud: int | None) -> Pace:
    if rate_hz is not None and speed is not None:
        raise click.UsageError("Give --rate or --speed, not both.")
    if not _SLOWEST <= (rate_hz or speed or 1) < math.inf:
        raise click.UsageError(f"--rate and --speed take a number from {_SLOWEST}. For full speed, use --rate 0.")
    by_baud_alone = baud and rate_hz is None and speed is None
    return Pace(0 if by_baud_alone else rate_hz, speed or 1.0, baud)


def _emulated_port(link: Path | None, listen: tuple[str, int] | None, port: Path | None, baud: int) -> EmulatedPort:
    if link and not (listen or port):
        return Terminal(link)
    if listen and not (link or port):
        return Listener(*listen)
    if port and not (link or listen):
        return Adapter(port, LineSettings(baud))
    raise click.UsageError(
        "Give either --link PATH, for a pseudo-terminal, --listen HOST:PORT, for a socket, "
        "or --port DEVICE, for a real adapter."
    )


def _instrument(device: str | None, columns: str | None, stream_format: str | None) -> Instrument | None:
    if device is None:
        if columns:
            raise click.UsageError("--columns goes with --device.")
        return None
    if stream_format:
        raise click.UsageError("Give --device or --format, not both.")
    return make_instrument(device, [name.strip() for name in columns.split(",")] if columns else ())


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=PATH)
@click.option("--link", type=PATH, help="Make a pseudo-terminal, and link this path to it.")
@click.option("--listen", metavar="HOST:PORT", type=listening_address, help="Wait for a reader on a socket instead.")
@click.option("--port", metavar="DEVICE", type=PATH, help="Send through a real serial adapter instead.")
@click.option(
    "--device", type=click.Choice(DEVICES, case_sensitive=False), help="Speak and answer as this device does."
)
@click.option("--columns", metavar="time,A,B", help="The log's columns that this device sends, if not its usual ones.")
@click.option(
    "--format",
    "stream_format",
    type=click.Choice(get_args(WrittenFormat), case_sensitive=False),
    help="[default: the log's own, byte for byte]",
)
@click.option("--rate", "rate_hz", metavar="HZ", type=click.FloatRange(min=0), help="Frames a second. 0 sends in bulk.")
@click.option(
    "--speed", metavar="FACTOR", type=click.FloatRange(min=0, min_open=True), help="Play the log's own time faster."
)
@click.option(
    "--baud",
    metavar="N",
    type=click.IntRange(50, MAX_BAUD),
    help=f"Send as a line of this speed would, or set the adapter to it ({DEFAULT_BAUD} if not given).",
)
@click.option("--loop", is_flag=True, help="Start again at the end, until stopped.")
@click.option("--fault", "faults", metavar="FAULT", multiple=True, callback=_faults, help=f"Repeatable. {_FAULT_FORM}")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The same seed gives the same faults.")
@flags_of(ReadOptions, "reading")
def emulate(
    logs: tuple[Path, ...],
    link: Path | None,
    listen: tuple[str, int] | None,
    port: Path | None,
    device: str | None,
    columns: str | None,
    stream_format: str | None,
    rate_hz: float | None,
    speed: float | None,
    baud: int | None,
    loop: bool,
    faults: list[InjectedFault],
    seed: int,
    reading: dict[str, Any],
) -> None:
    """Play logs down a serial line or a socket, as their device would, with faults if you like.

    It waits for a reader, goes by the logs' own time (10 frames a second where they have none), and ends when the
    reader has taken the last byte.

    \b
    Example:
      roadwatch emulate drive.dat --link /tmp/analyser --speed 10
      roadwatch emulate drive.dat --listen 127.0.0.1:51020 --device picarro --fault error,at_s=60,for_s=20
      roadwatch emulate drive.dat --link /tmp/analyser --format binary --fault noise,share=0.01 \\
          --fault drift,column=EtalonTemp,size=0.5,at_s=60,for_s=120
    """
    device = device or (None if stream_format else usual_device(logs))
    pace, instrument = _pace(rate_hz, speed, None if port else baud), _instrument(device, columns, stream_format)
    emulated = _emulated_port(
        link, listen, port, baud or (instrument and instrument.settings.get("baud")) or DEFAULT_BAUD
    )
    if instrument and instrument.scheme == "mqtt" and not listen:
        raise click.UsageError(f"{device} is reached only over a network. Give --listen HOST:PORT.")
    options, untimed_rate_hz = ReadOptions(**reading), rate_hz or UNTIMED_RATE_HZ
    played = Device(
        logs, stream_format, faults, seed, loop, untimed_rate_hz=untimed_rate_hz, options=options, instrument=instrument
    )
    emulator = Emulator({emulated: played}, pace)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # nohup asks for SIGHUP to be ignored.
            signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), emulator:
        where = f"{emulated.host}:{emulated.port}" if isinstance(emulated, Listener) else link
        log.info(f"Waiting for a reader on {where}." if where else f"Sending through {port}.")
        emulator.play()
    log.info(f"Sent {emulator.frames_sent:,} frames.")
