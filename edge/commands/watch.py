"""`roadwatch watch`."""

import re
import secrets
import signal
from contextlib import suppress
from pathlib import Path

import click

from edge.system.state import STATE_HELP, StateFolder
from edge.system.systemd import DEFAULT_LISTEN
from edge.watch.logbook import Logbook
from edge.watch.server import PageServer
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import write_file
from firmware_bridge.flags import PATH
from firmware_bridge.transports.transport import listening_address


@click.command()
@click.option("--state", metavar="DIR", type=PATH, help=STATE_HELP)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    type=listening_address,
    default=DEFAULT_LISTEN,
    help="0.0.0.0:8377 lets a phone in. The link then holds a token.",
)
@click.option("--token-file", type=PATH, help="Keep the token here, so that the link outlives a restart.")
def watch(state: Path | None, listen: tuple[str, int], token_file: Path | None) -> None:
    """Serve a live page for a phone or tablet in the cab, and print its link.

    It only reads the state folder of a `roadwatch run`, and needs no internet. The day's route and the driver's
    notes are kept beside the token file, or else in the folder STATE-watch.

    \b
    Example:
      roadwatch watch --listen 0.0.0.0:8377
    """
    folder = StateFolder.at(state)
    if folder.path.exists():
        folder.check()
        next(folder.path.iterdir(), None)  # Another user's folder must not pass for that of a stopped daemon.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    state_path = folder.path.resolve()
    logbook = Logbook(token_file.parent if token_file else state_path.parent / f"{state_path.name}-watch")
    with PageServer(*listen, logbook) as server, suppress(KeyboardInterrupt):
        server.token = None if server.is_loopback else _token(token_file)
        click.echo("\n".join(server.links()))
        if not folder.path.exists():
            click.echo(f"Open the link. The page waits for `roadwatch run --state {folder.path}` to start.", err=True)
        server.follow(folder)


def _token(file: Path | None) -> str:
    if file and file.exists():
        kept = file.read_text("utf-8-sig", "replace").strip()
        if not re.fullmatch(r"[\w-]{16,128}", kept, re.ASCII):
            raise RoadwatchError(f"{file} holds no token of 16 to 128 letters and digits. Remove it to make a new one.")
        return kept
    token = secrets.token_hex(10)
    if file:
        write_file(file, f"{token}\n".encode(), mode=0o600)
    return token
