"""`roadwatch update`: one check of the fleet's repository."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
from msgspec.structs import replace

from edge.commands.options import state_option
from edge.daemon.config import Config, board_id, load_config
from edge.recordings.output import printable
from edge.system.state import StateFolder
from edge.update.client import check_for_update
from edge.update.fetch import is_web_address
from edge.update.settings import UpdateSettings
from edge.update.staging import describe_outcome, open_store
from edge.update.trust import trust_only
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.flags import PATH


@click.command()
@click.option("--config", "config_path", type=PATH, help="The vehicle's config, with an [update] table.")
@click.option("--from", "source", metavar="URL_OR_DIR", help="The repository, for an update by hand.")
@state_option
@click.option("--root", type=PATH, help="The fleet's root.json, which a vehicle needs once.")
@click.option("--vehicle", metavar="ID", help="[default: the config's id, the last one used, or the board's]")
@click.option("--reset-trust", is_flag=True, help="Forget the trusted fleet, and trust --root instead.")
def update(
    config_path: Path | None,
    source: str | None,
    state: Path | None,
    root: Path | None,
    vehicle: str | None,
    reset_trust: bool,
) -> None:
    """Fetch and verify this vehicle's release, and stage it for the daemon.

    With --from and the daemon stopped, the release is active at once, without its shadow.

    \b
    Example:
      roadwatch update --config /etc/roadwatch/config.toml
      roadwatch update --from /media/stick/repo --state /var/lib/roadwatch --root root.json
    """
    if not (config_path or source):
        raise click.UsageError("Say where the updates are, with --config FILE or --from URL_OR_DIR.")
    if reset_trust and not root:
        raise click.UsageError("--reset-trust needs the root.json to trust instead, given with --root.")
    config = load_config(config_path) if config_path else Config()
    settings = _settings(config, config_path or Path(), source)
    if settings is None:  # The timer runs on vehicles that take no updates too.
        click.echo(f"{config_path} has no [update] table, so there is nothing to do.")
        return

    with open_store(StateFolder.at(state or config.state)) as store:
        if reset_trust and root:
            trust_only(store.trust, root)
        # Without the config that names it, a vehicle must still take its own place in a rollout.
        earlier = None if config_path else store.check.read()
        check = check_for_update(
            store,
            replace(settings, root=root or settings.root),
            vehicle or config.vehicle or (earlier.vehicle if earlier else board_id()),
            config.memory_budget_mib if config_path else None,
            by_technician=source is not None,
        )
    if check.outcome in ("failed", "waiting", "refused"):
        raise RoadwatchError(printable(str(check.reason)))
    click.echo(printable(check.reason or describe_outcome(check.outcome, str(check.version))))


def _settings(config: Config, config_path: Path, source: str | None) -> UpdateSettings | None:
    if source:
        return replace(config.update or UpdateSettings(url=source), url=_located(source, Path()))
    return config.update and replace(config.update, url=_located(config.update.url, config_path.parent))


def _located(url: str, base: Path) -> str:
    """Return a web address as it is. A folder, written as a path or as a file URL, is found from `base`."""
    if is_web_address(url):
        return url
    return str(base / os.path.expanduser(unquote(urlsplit(url).path) if url.startswith("file:///") else url))  # noqa: PTH111
