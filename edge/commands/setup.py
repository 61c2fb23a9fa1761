"""`roadwatch setup`: joining a gateway to a fleet."""

import shutil
from contextlib import suppress
from pathlib import Path

import click

from edge.bundle.manifest import BundleError, decode_versioned
from edge.recordings.output import printable
from edge.system.enrolment import ENROLMENT_FORMAT_VERSION, MAX_ENROLMENT_BYTES, Enrolment
from edge.system.systemd import DEFAULT_CONFIG
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import write_file
from firmware_bridge.flags import PATH


def _read(path: Path) -> Enrolment:
    try:
        with path.open("rb") as file:
            return decode_versioned(file.read(MAX_ENROLMENT_BYTES), Enrolment, ENROLMENT_FORMAT_VERSION)
    except BundleError as error:
        raise RoadwatchError(f"{path} is not a file from `roadwatch fleet enrol`: {error}.") from error


def _write_for_daemon(path: Path, text: str) -> None:
    """Only its owner may read it, and the daemon's group where there is one."""
    write_file(path, text.encode(), 0o600)
    with suppress(LookupError, PermissionError):
        shutil.chown(path, group="roadwatch")
        path.chmod(0o640)


def join_fleet(enrolment: Enrolment, config: Path) -> None:
    """Whatever else the config holds is kept, with its comments. Raises RoadwatchError or OSError."""
    import tomlkit

    try:
        document = tomlkit.parse(config.read_text("utf-8-sig") if config.exists() else "")
    except ValueError as error:
        raise RoadwatchError(f"{config} is not valid TOML: {error}.") from error
    config.parent.mkdir(parents=True, exist_ok=True)

    def beside(name: str, text: str | None) -> str | None:
        if text is not None:
            _write_for_daemon(config.with_name(name), text)
        return None if text is None else name

    broker = {"host": enrolment.broker_host, "port": enrolment.broker_port, "tls": enrolment.broker_tls}
    broker |= {"topic_prefix": enrolment.topic_prefix, "ca_file": beside("broker.pem", enrolment.broker_authority)}
    if enrolment.password:
        broker |= {"username": enrolment.vehicle, "password_file": beside("mqtt-password", enrolment.password)}
    update = {"url": enrolment.update_url, "root": beside("root.json", enrolment.root)}
    update["ca_file"] = beside("office.pem", enrolment.update_authority)
    document["vehicle"] = enrolment.vehicle
    for name, keys in (("mqtt", broker), ("update", update)):
        table = document.setdefault(name, tomlkit.table())
        for key, value in keys.items():
            if value is None:
                table.pop(key, None)
            else:
                table[key] = value
    _write_for_daemon(config, tomlkit.dumps(document))


@click.command()
@click.argument("enrolment", type=PATH)
@click.option("--config", type=PATH, default=DEFAULT_CONFIG, help="The config to write, or to add to.")
def setup(enrolment: Path, config: Path) -> None:
    """Join this gateway to a fleet, from the file that `fleet enrol` wrote. The rest of its config is kept.

    \b
    Example:
      sudo roadwatch setup van-12.enrolment
    """
    joining = _read(enrolment)
    join_fleet(joining, config)
    click.echo(printable(f"{config} now joins {joining.vehicle} to the broker at {joining.broker_host}."))
    click.echo(f"Restart the daemon, and delete {enrolment}: it holds the vehicle's password.")
