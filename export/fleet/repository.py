"""Reading a fleet's repository. It is verified first, so that what was changed in a served folder is never signed."""

import functools
import hashlib
import itertools
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from tuf.api.exceptions import RepositoryError
from tuf.api.metadata import Metadata, MetaFile, Root, Snapshot, Targets, Timestamp

from edge.bundle.archive import open_archive
from edge.bundle.manifest import BundleError
from edge.update.repository import METADATA, PLAN_TARGET, Plan, Release, bundle_name, decode_plan, plan_name, stamp_of
from firmware_bridge.errors import RoadwatchError


@dataclass(frozen=True)
class Published:
    """The verified metadata and plan that the repository serves to vehicles."""

    root: Root
    timestamp: Timestamp
    snapshot: Snapshot
    targets: Targets
    plan: Plan
    folder: Path

    def bundle_format(self, release: Release) -> int:
        return _format_of(self.folder / bundle_name(release.sha256))

    @property
    def expiries(self) -> dict[str, datetime]:
        return {role.type: role.expires for role in (self.timestamp, self.snapshot, self.targets, self.root)}


@functools.cache
def _format_of(bundle: Path) -> int:
    """An unreadable bundle gives 0, so no vehicle is called too old for it. Those that fetch it report the fault."""
    with suppress(BundleError, OSError), open_archive(bundle) as archive:
        return archive.manifest.format_version
    return 0


def metadata_path(repository: Path, role: str, version: int) -> Path:
    """Only the timestamp is ever replaced, so writing it is what commits a change."""
    return repository / METADATA / ("timestamp.json" if role == Timestamp.type else f"{version}.{role}.json")


def pending_root_path(repository: Path) -> Path:
    """Where a rotation keeps the next root until the metadata that its keys signed is in place."""
    return repository / METADATA / "pending-root.json"


def is_repository(path: Path) -> bool:
    return metadata_path(path, Timestamp.type, 1).is_file()


def check_is_repository(repository: Path) -> None:
    if not is_repository(repository):
        raise RoadwatchError(f"{repository} is not a fleet's repository. Make one with `roadwatch fleet init`.")


def refuse_if_served(path: Path, repository: Path, what: str) -> None:
    # A web server follows a link out of its folder, so a link inside the repository exposes its target too.
    places = (path.resolve(), *(parent.resolve() for parent in Path(os.path.abspath(path)).parents))  # noqa: PTH100
    spelt = str.casefold if sys.platform == "darwin" else str  # macOS ignores case in names, and pathlib does not.
    if any(Path(spelt(str(place))).is_relative_to(spelt(str(repository.resolve()))) for place in places):
        advice = f"Keep the {what} somewhere else"
        raise RoadwatchError(f"{path} is inside {repository}, which is served to anyone. {advice}.")


def read_repository(repository: Path, first_root_sha256: str | None = None) -> Published:
    """Expired metadata is read too, since it has to be renewed. Raises RoadwatchError."""
    check_is_repository(repository)
    try:
        root = _newest_root(repository, first_root_sha256)
        timestamp = _verified(root, Timestamp.type, metadata_path(repository, Timestamp.type, 1).read_bytes())
        stamp_of(timestamp)
        snapshot = _listed(repository, root, Snapshot.type, timestamp.snapshot_meta)
        targets = _listed(repository, root, Targets.type, snapshot.meta["targets.json"])
        target = targets.targets[PLAN_TARGET]
        document = (repository / plan_name(target.hashes["sha256"])).read_bytes()
        target.verify_length_and_hashes(document)
    except (RepositoryError, FileNotFoundError) as error:
        raise RoadwatchError(
            f"{repository} was changed or damaged since it was signed ({error}). Restore it from a copy."
        ) from error
    return Published(root, timestamp, snapshot, targets, decode_plan(document), repository)


def is_rotation_due(repository: Path, first_root_sha256: str) -> bool:
    """Whether an interrupted rotation came so far that its pending root is the one that signs the timestamp."""
    try:
        root = _successor(_newest_root(repository, first_root_sha256), pending_root_path(repository).read_bytes())
        _verified(root, Timestamp.type, metadata_path(repository, Timestamp.type, 1).read_bytes())
    except (RepositoryError, FileNotFoundError):
        return False
    return True


def _newest_root(repository: Path, first_root_sha256: str | None) -> Root:
    document = metadata_path(repository, Root.type, 1).read_bytes()
    if first_root_sha256 not in (None, hashlib.sha256(document).hexdigest()):
        raise RoadwatchError(f"These keys belong to another fleet than {repository}. Give --keys this fleet's folder.")
    root: Root = Metadata.from_bytes(document).signed
    for version in itertools.count(2):
        if not (path := metadata_path(repository, Root.type, version)).exists():
            break
        root = _successor(root, path.read_bytes())
    return root


def _successor(root: Root, document: bytes) -> Root:
    successor: Root = _verified(root, Root.type, document)
    _verified(successor, Root.type, document)
    if successor.version != root.version + 1:
        raise RepositoryError(f"root version {successor.version} follows version {root.version}")
    return successor


def _listed(repository: Path, root: Root, role: str, listing: MetaFile) -> Any:
    document = metadata_path(repository, role, listing.version).read_bytes()
    listing.verify_length_and_hashes(document)
    return _verified(root, role, document)


def _verified(root: Root, role: str, document: bytes) -> Any:
    metadata: Metadata[Any] = Metadata.from_bytes(document)
    root.verify_delegate(role, metadata.signed_bytes, metadata.signatures)
    return metadata.signed
