"""`roadwatch office`."""

import ipaddress
import signal
import socket
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import click
import uvicorn

from edge.daemon.mqtt import TLS_PORT, MqttSettings
from export.fleet.commands.options import (
    broker_settings,
    quiet_after_option,
    repo_argument,
    reports_option,
    reports_path,
)
from export.fleet.database import open_reports
from export.fleet.logins import people
from export.fleet.office_folder import Addresses, OfficeFolder
from export.fleet.repository import read_repository
from export.locks import alone_in
from export.office.broker import Broker
from export.office.certificates import server_certificate
from export.office.children import ROADWATCH, Child
from export.office.desk import Desk
from export.office.messages import outboxes
from export.office.site import site
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.flags import PATH
from firmware_bridge.transports.transport import listening_address

_LOOPBACK = "127.0.0.1"


class _Reach(NamedTuple):
    """How vehicles and people reach the office."""

    name: str
    url: str
    is_local: bool
    has_own_tls: bool


def _listening(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        problem = f"Cannot listen on {host}:{port}: {error.strerror}"
        raise RoadwatchError(f"{problem}. Choose another with {option}.") from error


def _https_url(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text and not (text.startswith("https://") and urlsplit(text).hostname):
        raise click.BadParameter("write it as https://fleet.example.org, since people sign in there")
    return text and f"{text.rstrip('/')}/"


def _reach(server: socket.socket, host: str, address: str | None, proxy: str | None) -> _Reach:
    bound, port = ipaddress.ip_address(server.getsockname()[0]), server.getsockname()[1]
    name = address or urlsplit(proxy or "").hostname or host
    if bound.is_unspecified and name == host:
        raise click.UsageError("Say with --address by what name vehicles and people find this computer.")
    try:
        MqttSettings(host=name)
    except ValueError as error:
        raise click.BadParameter("give a name alone, such as office.example.org", param_hint="--address") from error
    if proxy:
        return _Reach(name, proxy, is_local=False, has_own_tls=False)
    scheme, host = ("http", host) if bound.is_loopback else ("https", name)
    url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}/"
    return _Reach(name, url, is_local=bound.is_loopback, has_own_tls=not bound.is_loopback)


def _addresses(reach: _Reach, broker: MqttSettings, *, is_own_broker: bool) -> Addresses:
    return Addresses(
        url=reach.url,
        is_own_certificate=reach.has_own_tls,
        is_own_broker=is_own_broker,
        broker_host=broker.host,
        broker_port=broker.broker_port,
        broker_tls=broker.tls,
        topic_prefix=broker.topic_prefix,
        broker_authority=broker.ca_file.read_text("utf-8") if broker.ca_file else None,
    )


def _serve(desk: Desk, children: list[Child], server: socket.socket, reach: _Reach, certificate: Path) -> None:
    app = site(desk, urlsplit(reach.url).netloc.rpartition(":")[0] if reach.is_local else None)
    certfile = certificate if reach.has_own_tls else None
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, ssl_certfile=certfile, timeout_graceful_shutdown=3))
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises these again as it ends.
        signal.signal(number, web.handle_exit)
    with desk.working(children):
        click.echo(f"The office is at {reach.url}")
        web.run([server])


def _own_broker(folder: OfficeFolder, host: str, port: int | None, is_any_port: bool) -> Broker:
    """Enrolled vehicles know its port, so it keeps the one that it had."""
    before = folder.addresses()
    kept = before.broker_port if before and before.is_own_broker else 0 if is_any_port else TLS_PORT
    with _listening(host, kept if port is None else port, "--broker-port") as free:
        bound, port = free.getsockname()[:2]
    return Broker(folder, host, port, _LOOPBACK if ipaddress.ip_address(bound).is_unspecified else host)


@click.command()
@repo_argument
@click.option("--listen", metavar="HOST:PORT", type=listening_address, default="127.0.0.1:8470", help="For the pages.")
@click.option("--address", metavar="NAME", help="This computer's name, as vehicles find it.  [default: --listen's]")
@click.option("--proxy", metavar="URL", callback=_https_url, help="The address of a proxy that adds TLS to the pages.")
@click.option("--broker", metavar="URL", help="A broker of your own: mqtts://HOST[:PORT], or mqtt:// without TLS.")
@click.option("--config", type=PATH, help="For such a broker, a file with an [mqtt] table that has credentials.")
@click.option("--broker-port", type=click.IntRange(0, 65_535), help="For the office's own broker.  [default: 8883]")
@click.option("--notify", metavar="URL", multiple=True, envvar="ROADWATCH_NOTIFY", help="An Apprise address to tell.")
@click.option("--routes", type=PATH, help="A TOML file that says whom to tell of what.")
@quiet_after_option
@reports_option
def office(
    repo: Path,
    listen: tuple[str, int],
    address: str | None,
    proxy: str | None,
    broker: str | None,
    config: Path | None,
    broker_port: int | None,
    notify: tuple[str, ...],
    routes: Path | None,
    quiet_after_h: float,
    reports: Path | None,
) -> None:
    """Run a fleet's office: a broker, the collector, live pages, messages, and the repository for updates.

    \b
    Example:
      roadwatch office repo --notify ntfys://ntfy.example.org/fleet
    """
    published, folder, reports = read_repository(repo), OfficeFolder.beside(repo), reports_path(repo, reports)
    told = outboxes(notify, routes, published.plan)
    folder.path.mkdir(mode=0o700, exist_ok=True)
    with alone_in(folder.path, f"An office is running for {repo} already."), _listening(*listen, "--listen") as server:
        reach = _reach(server, listen[0], address, proxy)
        with open_reports(reports) as database:
            if not reach.is_local and not people(database):
                advice = f"Add one with `roadwatch fleet person {repo} NAME`"
                raise RoadwatchError(f"People must sign in at {reach.url}. {advice}.")
        certificate = server_certificate(folder, (reach.name, listen[0], _LOOPBACK))
        if broker or config:
            children, settings = list[Child](), broker_settings(broker, config)
        else:
            # A proxy carries only the pages, so vehicles must be able to reach the broker itself.
            mosquitto = _own_broker(folder, "0.0.0.0" if proxy else listen[0], broker_port, not listen[1])
            children, config = [mosquitto], mosquitto.collector_config
            settings = MqttSettings(host=reach.name, port=mosquitto.port, ca_file=folder.authority)
        folder.keep_addresses(_addresses(reach, settings, is_own_broker=bool(children)))
        collect = ["fleet", "collect", f"--reports={reports}", f"--broker={broker}" if broker else f"--config={config}"]
        children.append(Child("collector", [*ROADWATCH, *collect, repo.absolute()]))
        _serve(Desk(published, reports, reach.url, 3600 * quiet_after_h, told), children, server, reach, certificate)
