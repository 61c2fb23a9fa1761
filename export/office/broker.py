"""The office's own Mosquitto: TLS, a login for each vehicle, and each held to its own topics."""

import getpass
import secrets
import shutil
import signal
import sys

import tomlkit

from export.fleet.collector import QOS
from export.fleet.database import Reports
from export.fleet.logins import hashed, vehicle_logins
from export.fleet.office_folder import OfficeFolder
from export.fleet.reports import MAX_MESSAGE_BYTES
from export.office.children import Child
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import write_file

_COLLECTOR = "@office"
"""No vehicle's id can hold an `@`."""
_USUAL_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin", "C:/Program Files/mosquitto")
"""Mosquitto's installers put it in these, which are seldom on a user's PATH."""
_ACCESS = (
    *(f"pattern write roadwatch/%u/{subject}" for subject in QOS),
    "pattern read roadwatch/%u/resend",
    f"user {_COLLECTOR}",
    "topic read roadwatch/#",
    "topic write roadwatch/+/resend",
)
# With the user name as the client's id, no vehicle can take over the session of another, or the collector's.
_SETTINGS = """\
user {user}
listener {port} {host}
certfile server.pem
keyfile server.pem
use_username_as_clientid true
allow_anonymous false
password_file broker.passwords
acl_file broker.acl
persistence true
max_queued_messages 100000
max_queued_bytes 67108864
max_inflight_messages 100
max_packet_size {max_bytes}
set_tcp_nodelay true
log_type error
"""


class Broker(Child):
    def __init__(self, folder: OfficeFolder, host: str, port: int, reached_at: str) -> None:
        """`reached_at` is its address from this machine. Raises RoadwatchError."""
        found = (shutil.which("mosquitto", path=place) for place in (None, *_USUAL_FOLDERS))
        if not (program := next(filter(None, found), None)):
            raise RoadwatchError(
                "Mosquitto is not installed. Install it, as with `sudo apt install mosquitto`, or give --broker."
            )
        super().__init__("broker", [program, "-c", "broker.conf"], folder.path)
        self.port, self.collector_config = port, folder.path / "collector.toml"
        self._path, password = folder.path, secrets.token_urlsafe()
        self._own_login, self._logins = {_COLLECTOR: hashed(password)}, dict[str, str]()
        settings = _SETTINGS.format(user=getpass.getuser(), host=host, port=port, max_bytes=2 * MAX_MESSAGE_BYTES)
        collector = {"host": reached_at, "port": port, "ca_file": folder.authority.name, "username": _COLLECTOR}
        collector["password_file"] = "collector.password"
        self._write("broker.conf", settings)
        self._write("broker.acl", "\n".join(_ACCESS))
        self._write("collector.password", password)
        self._write(self.collector_config.name, tomlkit.dumps({"mqtt": collector}))

    def admit(self, reports: Reports) -> None:
        """On reading its passwords again, Mosquitto hangs up on those whose login has gone."""
        if (logins := self._own_login | vehicle_logins(reports)) != self._logins:
            self._write("broker.passwords", "".join(f"{name}:{each}\n" for name, each in logins.items()))
            self._logins = logins
            if self.process and sys.platform == "win32":  # Windows has no SIGHUP, so the broker is restarted.
                self.stop()
            elif self.process:
                self.process.send_signal(signal.SIGHUP)

    def _write(self, name: str, text: str) -> None:
        write_file(self._path / name, text.encode(), 0o600)
