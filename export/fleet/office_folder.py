"""The office's own files, beside the repository: its addresses, its certificates, and the timestamp's key."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from edge.bundle.manifest import BundleError, decode_versioned
from export.fleet.keys import Keys
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import write_file

OFFICE_FORMAT_VERSION = 1


class Addresses(msgspec.Struct, frozen=True, kw_only=True):
    """Vehicles and people find the office here."""

    format_version: int = OFFICE_FORMAT_VERSION
    url: str
    is_own_certificate: bool
    broker_host: str
    broker_port: int
    broker_tls: bool = True
    topic_prefix: str = "roadwatch"
    is_own_broker: bool = True
    broker_authority: str | None = None


@dataclass(frozen=True)
class OfficeFolder:
    path: Path

    @classmethod
    def beside(cls, repository: Path) -> "OfficeFolder":
        return cls(Path(f"{repository.resolve()}.office"))

    @property
    def keys(self) -> Keys:
        """It only ever gets the timestamp's key, which cannot sign a release."""
        return Keys(self.path / "keys")

    @property
    def authority(self) -> Path:
        return self.path / "authority.pem"

    def addresses(self) -> Addresses | None:
        """None until the office has run. Raises RoadwatchError."""
        if not (file := self.path / "addresses.json").exists():
            return None
        try:
            return decode_versioned(file.read_bytes(), Addresses, OFFICE_FORMAT_VERSION)
        except BundleError as error:
            raise RoadwatchError(f"{file} cannot be used: {error}.") from error

    def keep_addresses(self, addresses: Addresses) -> None:
        write_file(self.path / "addresses.json", msgspec.json.encode(addresses))

    def take_timestamp_key(self, keys: Keys, key_id: str) -> None:
        """Nothing is copied where no office has run."""
        given, own = keys.path("timestamp", key_id), self.keys.path("timestamp", key_id)
        if self.path.is_dir() and given.is_file() and not own.exists():
            own.parent.mkdir(mode=0o700, exist_ok=True)
            for old in own.parent.glob("timestamp-*.pem"):
                old.unlink()
            self.keys.describe(keys.first_root_sha256())
            write_file(own, given.read_bytes(), 0o600)
