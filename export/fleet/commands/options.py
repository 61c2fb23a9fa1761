"""What the fleet's commands share."""

from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import urlsplit

import click

from edge.daemon.config import load_config
from edge.daemon.mqtt import MqttSettings
from export.fleet.database import Reports, default_reports_path, existing_reports, open_reports
from export.fleet.repository import check_is_repository, refuse_if_served
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.flags import PATH

repo_argument = click.argument("repo", type=PATH)
keys_option = click.option("--keys", metavar="DIR", type=PATH, required=True, help="The folder of private keys.")
reports_option = click.option("--reports", type=PATH, help="The reports database.  [default: REPO.reports.sqlite]")
quiet_after_option = click.option(
    "--quiet-after", "quiet_after_h", metavar="HOURS", default=24.0, help="When a vehicle counts as silent."
)


def reports_path(repo: Path, given: Path | None) -> Path:
    """Raises RoadwatchError if `repo` is no repository, or if it would serve the reports."""
    check_is_repository(repo)
    path = given or default_reports_path(repo)
    refuse_if_served(path, repo, "reports")
    return path


def collected(repo: Path, given: Path | None) -> AbstractContextManager[Reports]:
    """Open the reports for a command that is of no use without them, and so fails if none were collected."""
    return open_reports(existing_reports(reports_path(repo, given)))


def collected_if_any(repo: Path, given: Path | None) -> AbstractContextManager[Reports]:
    """Open the reports, which are empty before `collect`. A named file must exist, or a typo would hide rejections."""
    return collected(repo, given) if given or reports_path(repo, given).exists() else open_reports(Path(":memory:"))


def broker_settings(broker: str | None, config: Path | None) -> MqttSettings:
    if config and not broker:
        if settings := load_config(config).mqtt:
            return settings
        raise RoadwatchError(f"{config} has no [mqtt] table. Add one, as in a vehicle's config.")
    if config or not broker:
        raise click.UsageError("Name the broker, with either --broker or --config.")
    try:
        address = urlsplit(broker)
        if address.scheme not in ("mqtt", "mqtts") or not address.hostname or address.username:
            raise ValueError("write it as mqtts://HOST[:PORT], or mqtt:// for no TLS; credentials go in a --config")
        return MqttSettings(host=address.hostname, port=address.port, tls=address.scheme == "mqtts")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--broker") from error
