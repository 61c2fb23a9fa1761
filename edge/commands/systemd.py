"""`roadwatch systemd`."""

import logging
from pathlib import Path

import click

from edge.daemon.config import Config, load_config
from edge.system.state import SYSTEM_STATE
from edge.system.systemd import DEFAULT_CONFIG, DEFAULT_LISTEN, fitted_unit, own_command, unit_settings
from firmware_bridge.files import write_file
from firmware_bridge.flags import PATH
from firmware_bridge.transports.transport import listening_address

log = logging.getLogger(__name__)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@click.option(
    "--config",
    "config_file",
    metavar="FILE",
    type=PATH,
    default=DEFAULT_CONFIG,
    help="The config that the units run. Their memory limits and writable folder follow it.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    type=listening_address,
    default=DEFAULT_LISTEN,
    help="Where the cab's page is served. 0.0.0.0:8377 lets a phone in.",
)
def systemd(folder: Path, config_file: Path, listen: tuple[str, int]) -> None:
    """Write the units of the daemon, the updater and the cab's page into DIR.

    This is for a system image of your own, as `roadwatch setup` needs no such step.
    Run it again after a change to the config's `memory_budget_mib` or `state`.

    \b
    Example:
      sudo roadwatch systemd /etc/systemd/system
    """
    if config_file.exists():
        config = load_config(config_file)
    else:
        config = Config()
        log.warning(f"There is no {config_file} yet, so the units assume the default budget and state folder.")
    state, address = config.state or SYSTEM_STATE, "{}:{}".format(*listen)
    units = unit_settings(own_command(), config_file.absolute(), state, config.memory_budget_mib, address)
    units["roadwatch-update.timer"] = {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, settings in units.items():
        write_file(folder / name, fitted_unit(name, settings).encode(), mode=0o644)
    to_enable = "roadwatch.service" + " roadwatch-update.timer" * (config.update is not None)
    to_enable += " roadwatch-watch.service" * (address != DEFAULT_LISTEN)
    log.info(f"Wrote {', '.join(units)} in {folder}.")
    log.info(f"Next: sudo systemctl daemon-reload && sudo systemctl enable --now {to_enable}")
