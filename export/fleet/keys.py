"""The folder of a fleet's private keys, which must never be served."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from securesystemslib.signer import CryptoSigner

from edge.bundle.manifest import BundleError, decode_versioned
from export.fleet.repository import refuse_if_served
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import write_file

KEYS_FORMAT_VERSION = 1


class _KeysFile(msgspec.Struct):
    format_version: int
    first_root_sha256: str
    """This digest ties the keys to one repository, whose verification starts from that root."""


@dataclass(frozen=True)
class Keys:
    """A key's file is `<role>-<start of its id>.pem`. The root key may be in a folder of its own, kept offline."""

    folder: Path
    root_folder: Path | None = None

    def keep_out_of(self, repository: Path) -> None:
        for folder in filter(None, (self.folder, self.root_folder)):
            refuse_if_served(folder, repository, "keys")

    @property
    def in_use(self) -> bool:
        return self._description.exists()

    def describe(self, first_root_sha256: str) -> None:
        write_file(self._description, msgspec.json.encode(_KeysFile(KEYS_FORMAT_VERSION, first_root_sha256)), 0o600)

    def first_root_sha256(self) -> str:
        if not self.in_use:
            raise RoadwatchError(f"{self.folder} holds no fleet's keys. Give --keys the folder that `fleet init` made.")
        try:
            return decode_versioned(self._description.read_bytes(), _KeysFile, KEYS_FORMAT_VERSION).first_root_sha256
        except BundleError as error:
            raise RoadwatchError(f"The keys in {self.folder} cannot be used: {error}.") from error

    def path(self, role: str, key_id: str) -> Path:
        folder = self.root_folder if role == "root" and self.root_folder else self.folder
        return folder / f"{role}-{key_id[:8]}.pem"

    def generate(self, role: str) -> CryptoSigner:
        signer = CryptoSigner.generate_ed25519()
        path = self.path(role, signer.public_key.keyid)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(path, signer.private_bytes, 0o600)
        return signer

    def signer(self, role: str, key_id: str) -> CryptoSigner:
        """Load a role's private key. Raises RoadwatchError if it is absent, unreadable or not the fleet's."""
        path = self.path(role, key_id)
        if not path.is_file():
            if_lost = f"If it is lost, `fleet rotate --role {role}`"
            advice = "Name its folder with --root-keys" if role == "root" else if_lost
            raise RoadwatchError(f"This needs the {role} key, and there is no {path}. {advice}.")
        try:
            signer = CryptoSigner(load_pem_private_key(path.read_bytes(), None))
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            raise RoadwatchError(f"{path} is not a readable private key. Restore it from a backup.") from error
        if signer.public_key.keyid != key_id:
            raise RoadwatchError(f"{path} is not the fleet's {role} key. Restore it from a backup.")
        return signer

    @property
    def _description(self) -> Path:
        return self.folder / "keys.json"
