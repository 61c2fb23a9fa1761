"""The `update` part of a state folder: stored bundles, and the files through which the daemon and the updater talk.

Each file has one writer. Whoever owns the state folder writes the slots and the gateway's description; whoever holds
the updater's lock writes all else.
"""

import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Generic, Literal, TypeVar

import msgspec

from edge.scoring.facts import SourceFacts
from edge.system.state import StateFolder
from edge.system.versions import refuse_if_newer
from edge.update.slots import Offer, Slots
from firmware_bridge.files import sync_folder, write_file
from firmware_bridge.frames import Layout
from firmware_bridge.limits import READ_BYTES

STORE_FORMAT_VERSION = 1

Outcome = Literal["current", "staged", "activated", "failed", "waiting", "refused"]
_Content = TypeVar("_Content")


class WatchedSource(msgspec.Struct, frozen=True):
    """A source as the daemon last saw it."""

    layout: Layout
    facts: SourceFacts
    monitors: tuple[str, ...]


class Gateway(msgspec.Struct, frozen=True):
    """What the daemon leaves behind, so that a bundle can be checked while it is stopped or a port is unplugged."""

    budget_mib: float
    sources: dict[str, WatchedSource] = {}


class UpdateCheck(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How the updater's last run ended."""

    time: float
    outcome: Outcome
    reason: str | None = None
    vehicle: str
    plan: int | None = None
    """This is the serial number of the verified plan, or else of the one that `wrong_downloads` counts under."""
    version: str | None = None
    sha256: str | None = None
    """This and `version` name the release that the plan gives this vehicle."""
    wrong_downloads: int = 0
    """This counts the downloads in a row, under this plan, that were not the signed bytes."""


class _Envelope(msgspec.Struct):
    format_version: int
    content: msgspec.Raw


class JsonFile(Generic[_Content]):
    """A small JSON document. One that is absent or damaged reads as None."""

    def __init__(self, kind: type[_Content], *copies: Path) -> None:
        self._kind = kind
        self._copies = copies
        self._seen: tuple[int, int] | None = None

    def read(self) -> _Content | None:
        """Raises RoadwatchError if it is of a newer format."""
        for path in self._copies:
            try:
                envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
                refuse_if_newer(path, envelope.format_version, STORE_FORMAT_VERSION)
                return msgspec.json.decode(envelope.content, type=self._kind)
            except (OSError, ValueError):
                continue
        return None

    def write(self, content: _Content) -> None:
        document = msgspec.json.encode(_Envelope(STORE_FORMAT_VERSION, msgspec.Raw(msgspec.json.encode(content))))
        for path in self._copies:
            write_file(path, document)

    def changed(self) -> bool:
        """Say whether the file was written or removed since this was last asked."""
        before = self._seen
        try:
            found = self._copies[0].stat()
            self._seen = found.st_ino, found.st_mtime_ns
        except OSError:
            self._seen = None
        return before != self._seen

    def remove(self) -> None:
        for path in self._copies:
            path.unlink(missing_ok=True)
            sync_folder(path.parent)


def crc32_of(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(READ_BYTES):
            crc = zlib.crc32(chunk, crc)
    return crc


class UpdateStore:
    """Making one of these touches nothing on disk."""

    def __init__(self, state: StateFolder) -> None:
        self.state = state
        self.path = state.path / "update"
        self.bundles = self.path / "bundles"
        self.trust = self.path / "trust"
        self.slots = JsonFile(Slots, self.path / "slots.json", self.path / "slots-copy.json")
        self.gateway = JsonFile(Gateway, self.path / "gateway.json")
        self.offer = JsonFile(Offer, self.path / "offer.json")
        self.check = JsonFile(UpdateCheck, self.path / "check.json")

    def create(self) -> None:
        for folder in (self.path, self.bundles, self.trust):
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                sync_folder(folder.parent)

    def read_slots(self) -> Slots:
        return self.slots.read() or Slots()

    def bundle_path(self, sha256: str) -> Path:
        return self.bundles / f"{sha256}.bundle"

    def is_intact(self, offer: Offer) -> bool:
        try:
            return crc32_of(self.bundle_path(offer.sha256)) == offer.crc32
        except OSError:
            return False

    def prune(self, also_keep: Collection[str] = ()) -> None:
        """Delete the bundles and part downloads that nothing refers to, and what killed writers left behind."""
        offer, slots = self.offer.read(), self.read_slots()
        offers = [offer, *(slot and slot.offer for slot in (slots.active, slots.fallback, slots.candidate))]
        keep = {*also_keep, *(offer.sha256 for offer in offers if offer)}
        unused = [path for path in self.bundles.iterdir() if path.stem not in keep]
        for path in (*unused, *self.path.glob(".offer.*"), *self.path.glob(".check.*")):
            path.unlink()
