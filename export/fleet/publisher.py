"""Changing a fleet's repository. Each change writes new files first and the timestamp last, so it is all or nothing."""

import copy
import hashlib
import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace
from securesystemslib.signer import Signer
from tuf.api.metadata import Metadata, MetaFile, Root, Signed, Snapshot, TargetFile, Targets, Timestamp

from edge.update.repository import (
    MAX_PLAN_BYTES,
    PLAN_TARGET,
    REPOSITORY_FORMAT_VERSION,
    STAMP_FIELD,
    Plan,
    Stamp,
    bundle_name,
    plan_name,
    stamp_of,
)
from export.fleet.keys import Keys
from export.fleet.office_folder import OfficeFolder
from export.fleet.repository import (
    check_is_repository,
    is_rotation_due,
    metadata_path,
    pending_root_path,
    read_repository,
)
from export.locks import alone_in
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import sync_folder, write_file

ONLINE_ROLES = (Targets.type, Snapshot.type, Timestamp.type)
DEFAULT_DAYS = 30
"""How long a timestamp lasts, and so how long a server could hide a new plan from a vehicle."""
PLAN_OUTLASTS_TIMESTAMP = timedelta(days=365)
ROOT_OUTLASTS_TIMESTAMP = timedelta(days=5 * 365)
RENEW_AHEAD = timedelta(days=180)

Signers = Mapping[str, Sequence[Signer]]

log = logging.getLogger(__name__)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _next_version(version: int) -> int:
    """Versions follow the clock, so a repository restored from an older copy reuses none that vehicles have seen."""
    return max(version + 1, int(_now().timestamp()))


def _write(path: Path, data: bytes) -> None:
    if not path.parent.is_dir():
        path.parent.mkdir()
        sync_folder(path.parent.parent)
    write_file(path, data)


def _only_publisher(repository: Path) -> AbstractContextManager[None]:
    return alone_in(repository, f"Another publisher is at work in {repository}. Try again when it has finished.")


def _signed(content: Signed, signers: Sequence[Signer]) -> bytes:
    metadata = Metadata(content)  # type: ignore[type-var]
    for signer in signers:
        metadata.sign(signer, append=True)
    return metadata.to_bytes()


def _stamp(fleet: str) -> dict[str, object]:
    return {STAMP_FIELD: msgspec.to_builtins(Stamp(REPOSITORY_FORMAT_VERSION, fleet, int(_now().timestamp())))}


class _Signing:
    """Writes the online roles at given versions."""

    def __init__(self, repository: Path, fleet: str, lifetime: timedelta) -> None:
        self.repository = repository
        self.fleet = fleet
        self.expires = _now() + lifetime

    def write_plan(self, plan: Plan, version: int, signers: Signers) -> MetaFile:
        """Write the plan, its targets and their snapshot. No vehicle sees them until a timestamp lists the result."""
        document = msgspec.json.encode(plan, order="deterministic")
        if len(document) > MAX_PLAN_BYTES:
            raise RoadwatchError(f"The plan would pass its limit of {MAX_PLAN_BYTES >> 20} MiB. Name fewer vehicles.")
        target = TargetFile.from_data(PLAN_TARGET, document, ["sha256"])
        _write(self.repository / plan_name(target.hashes["sha256"]), document)
        expires = self.expires + PLAN_OUTLASTS_TIMESTAMP
        listing = self._write_role(Targets(version, None, expires, {PLAN_TARGET: target}), signers)
        return self._write_role(Snapshot(version, None, expires, {"targets.json": listing}), signers)

    def write_timestamp(self, snapshot: MetaFile, version: int, signers: Signers) -> None:
        self._write_role(Timestamp(version, None, self.expires, snapshot, _stamp(self.fleet)), signers)

    def _write_role(self, content: Signed, signers: Signers) -> MetaFile:
        document = _signed(content, signers[content.type])
        _write(metadata_path(self.repository, content.type, content.version), document)
        return MetaFile.from_data(content.version, document, ["sha256"])


def create_repository(repository: Path, keys: Keys, days: int = DEFAULT_DAYS) -> None:
    """Make the keys, and a signed repository with an empty plan. Raises RoadwatchError or OSError."""
    keys.keep_out_of(repository)
    if keys.in_use and not (repository / "root.json").exists():
        raise RoadwatchError(f"{keys.folder} already holds a fleet's keys. Give --keys a new folder.")
    repository.mkdir(parents=True, exist_ok=True)
    with _only_publisher(repository):
        if (repository / "root.json").exists() or metadata_path(repository, Root.type, 1).exists():
            raise RoadwatchError(f"{repository} is already a fleet's repository. Publish to it, or name a new folder.")
        signing = _Signing(repository, os.urandom(8).hex(), timedelta(days))
        signers = {role: [keys.generate(role)] for role in (Root.type, *ONLINE_ROLES)}
        root = Root(expires=signing.expires + ROOT_OUTLASTS_TIMESTAMP, unrecognized_fields=_stamp(signing.fleet))
        for role, (signer,) in signers.items():
            root.add_key(signer.public_key, role)
        document = _signed(root, signers[Root.type])
        signing.write_timestamp(signing.write_plan(Plan(), 1, signers), 1, signers)
        keys.describe(hashlib.sha256(document).hexdigest())
        _write(pending_root_path(repository), document)
        _adopt_pending_root(repository)


def _adopt_pending_root(repository: Path) -> None:
    pending = pending_root_path(repository)
    document = pending.read_bytes()
    _write(repository / "root.json", document)
    _write(metadata_path(repository, Root.type, Metadata.from_bytes(document).signed.version), document)
    pending.unlink()


@contextmanager
def open_publisher(repository: Path, keys: Keys) -> Iterator["Publisher"]:
    """Be the repository's only publisher, and first finish a rotation that was cut short. Raises RoadwatchError."""
    keys.keep_out_of(repository)
    check_is_repository(repository)
    with _only_publisher(repository):
        if is_rotation_due(repository, keys.first_root_sha256()):
            _adopt_pending_root(repository)
        yield (publisher := Publisher(repository, keys))
        key_id = publisher.published.root.roles[Timestamp.type].keyids[0]
        try:
            OfficeFolder.beside(repository).take_timestamp_key(keys, key_id)
        except OSError as error:
            log.warning(f"The office could not be given the timestamp's key, so it cannot renew it: {error}.")


class Publisher:
    """Signs changes to a repository. A method that raises RoadwatchError or OSError leaves the repository valid."""

    def __init__(self, repository: Path, keys: Keys) -> None:
        self._repository = repository
        self._keys = keys
        self._read()

    def store_bundle(self, data: bytes) -> None:
        _write(self._repository / bundle_name(hashlib.sha256(data).hexdigest()), data)

    def sign(self, plan: Plan) -> None:
        """Make this the fleet's plan."""
        plan = replace(plan, serial=self.published.plan.serial + 1)
        self._write_online_roles(plan, {role: [self._signer(role)] for role in ONLINE_ROLES})
        self._read()

    def renew(self, days: int | None = None) -> None:
        """Sign a new timestamp, and any other metadata that will soon expire and whose key is at hand."""
        timestamp, signing = self.published.timestamp, self._signing(days)
        signers = {Timestamp.type: [self._signer(Timestamp.type)]}
        snapshot = timestamp.snapshot_meta
        if self._can_renew(signing, Targets.type, Snapshot.type):
            signers |= {role: [self._signer(role)] for role in (Targets.type, Snapshot.type)}
            snapshot = signing.write_plan(self.published.plan, _next_version(snapshot.version), signers)
        signing.write_timestamp(snapshot, _next_version(timestamp.version), signers)
        self._read()
        if self._can_renew(signing, Root.type):
            self._propose_root({})
            _adopt_pending_root(self._repository)
            self._read()

    def rotate(self, roles: Collection[str]) -> None:
        """Replace these roles' keys. It takes the root key, but none of the others that it replaces."""
        retired = [self._key_path(role) for role in roles]
        # An old key that is still here signs too, so that the metadata is valid under the old root and the new.
        signers = {
            role: [self._signer(role)] if role not in roles or self._key_path(role).is_file() else []
            for role in ONLINE_ROLES
        }
        self._signer(Root.type)  # A missing root key must fail the rotation before any new key is made.
        new_keys: dict[str, Signer] = {role: self._keys.generate(role) for role in roles}
        self._propose_root(new_keys)
        for role in new_keys.keys() & signers.keys():
            signers[role].append(new_keys[role])
        self._write_online_roles(self.published.plan, signers)
        _adopt_pending_root(self._repository)
        self._read()
        for path in retired:
            path.unlink(missing_ok=True)

    def _propose_root(self, new_keys: Mapping[str, Signer]) -> None:
        root, signing = copy.deepcopy(self.published.root), self._signing()
        root.version += 1
        root.expires, root.unrecognized_fields = signing.expires + ROOT_OUTLASTS_TIMESTAMP, _stamp(signing.fleet)
        for role, signer in new_keys.items():
            root.revoke_key(self._key_id(role), role)
            root.add_key(signer.public_key, role)
        signers = [self._signer(Root.type), *(signer for role, signer in new_keys.items() if role == Root.type)]
        _write(pending_root_path(self._repository), _signed(root, signers))

    def _write_online_roles(self, plan: Plan, signers: Signers) -> None:
        timestamp, signing = self.published.timestamp, self._signing()
        snapshot = signing.write_plan(plan, _next_version(timestamp.snapshot_meta.version), signers)
        signing.write_timestamp(snapshot, _next_version(timestamp.version), signers)

    def _can_renew(self, signing: _Signing, *roles: str) -> bool:
        """Whether these roles are near their end, and their keys are here. Absent keys are warned of."""
        expires = self.published.expiries[roles[0]]
        if expires > signing.expires + RENEW_AHEAD:
            return False
        if absent := [role for role in roles if not self._key_path(role).is_file()]:
            log.warning("The %s metadata expires on %s. Renew once with its key at hand.", absent[0], expires.date())
        return not absent

    def _signing(self, days: int | None = None) -> _Signing:
        """A new timestamp lasts as many days as the last one was given, unless told otherwise."""
        timestamp = self.published.timestamp
        stamp = stamp_of(timestamp)
        days = days or round((timestamp.expires - datetime.fromtimestamp(stamp.signed_at, UTC)) / timedelta(1))
        return _Signing(self._repository, stamp.fleet, timedelta(days))

    def _read(self) -> None:
        self.published = read_repository(self._repository, self._keys.first_root_sha256())

    def _key_id(self, role: str) -> str:
        return self.published.root.roles[role].keyids[0]

    def _key_path(self, role: str) -> Path:
        return self._keys.path(role, self._key_id(role))

    def _signer(self, role: str) -> Signer:
        return self._keys.signer(role, self._key_id(role))
