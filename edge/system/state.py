"""The folder in which a gateway keeps all that it must remember, and the lock that gives it one owner."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec

from edge.system.versions import refuse_if_newer
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import sync_folder, write_file

STATE_FORMAT_VERSION = 1
SYSTEM_STATE = Path("/var/lib/roadwatch")
STATE_VARIABLE = "ROADWATCH_STATE"
_RELEARN = "relearn-"
STATE_HELP = f"The state folder.  [default: ${STATE_VARIABLE}, {SYSTEM_STATE} if it exists, ~/.local/state/roadwatch]"


class StateFolder(msgspec.Struct, frozen=True):
    """This names the files of a state folder. Making one of these touches nothing on disk."""

    path: Path

    @classmethod
    def at(cls, path: Path | None) -> "StateFolder":
        """Return the folder that the user or the environment names, else the service's, else the user's own."""
        if named := path or os.environ.get(STATE_VARIABLE):
            return cls(Path(named))
        if SYSTEM_STATE.is_dir():
            return cls(SYSTEM_STATE)
        return cls(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "roadwatch")

    @property
    def journal(self) -> Path:
        return self.path / "journal.sqlite"

    @property
    def status(self) -> Path:
        return self.path / "status.json"

    @property
    def spare_status(self) -> Path:
        """A daemon that is idle, or whose folder is read-only, writes its status here, in memory. Raises OSError."""
        folder = self.path.stat()
        return Path(f"/dev/shm/roadwatch-{folder.st_dev}-{folder.st_ino}.json")

    def status_document(self, is_running: bool) -> bytes:
        """Return the daemon's last status, from wherever it wrote that. Raises OSError."""
        from edge.system.locks import read_when_whole  # A workstation reads state folders too, and may lack Linux.

        with suppress(OSError):
            owners = 0, os.geteuid(), self.path.stat().st_uid  # Anyone can make a file of the spare's name.
            is_trusted = is_running and self.spare_status.lstat().st_uid in owners
            if is_trusted and (found := read_when_whole(self.spare_status)):
                return found
        return read_when_whole(self.status)

    @property
    def _version_file(self) -> Path:
        return self.path / "format-version"

    def create(self) -> None:
        """Make the folder, unless it is there. Raises RoadwatchError if it is of a newer format, or OSError."""
        if not self.path.is_dir():
            self.path.mkdir(mode=0o750, parents=True, exist_ok=True)  # The journal says where the vehicle has been.
            sync_folder(self.path.parent)
        if self._checked_version() is None:
            write_file(self._version_file, b"%d\n" % STATE_FORMAT_VERSION)

    def check(self) -> None:
        """Check the folder before reading it. Raises RoadwatchError if it is absent or of a newer format."""
        if not self.path.is_dir():
            raise RoadwatchError(f"There is no state folder at {self.path}. Name the daemon's folder with --state.")
        self._checked_version()

    def lock(self, wait_s: float = 0.5) -> AbstractContextManager[None]:
        """Own the folder for the length of a `with` block. Raises InUseError."""
        from edge.system.locks import alone_in

        if_in_use = (
            f"State folder {self.path} is locked: another roadwatch is already running in it. "
            "`roadwatch status` names its process. Stop that one, or use another --state."
        )
        return alone_in(self.path, if_in_use, wait_s)

    def is_locked(self) -> bool:
        from edge.system.locks import is_in_use

        return is_in_use(self.path)

    def ask_to_relearn(self, monitor: str | None) -> None:
        """Leave word for the daemon, which takes it up within a second or at its next start. Raises OSError."""
        write_file(self.path / f"{_RELEARN}{monitor or ''}", b"")

    def take_relearn_requests(self) -> Iterator[str | None]:
        """Yield each monitor that is to learn afresh, or None for all. A request that cannot be removed waits."""
        with suppress(OSError):
            for path in self.path.glob(f"{_RELEARN}*"):
                path.unlink()
                yield path.name.removeprefix(_RELEARN) or None

    def _checked_version(self) -> int | None:
        try:
            version = int(self._version_file.read_bytes())
        except (FileNotFoundError, ValueError):  # A damaged marker must not keep the daemon from starting.
            return None
        refuse_if_newer(f"State folder {self.path}", version, STATE_FORMAT_VERSION)
        return version
