"""A fleet's repository, as publisher and vehicle both know it: its layout, and the signed plan of releases. No I/O."""

import hashlib
from typing import Annotated

import msgspec
from msgspec.structs import replace
from tuf.api.metadata import Signed

from edge.bundle.manifest import BundleError, Version, decode_versioned
from edge.system.versions import refuse_if_newer
from edge.update.settings import Percent, Terms
from edge.update.slots import Sha256
from firmware_bridge.errors import RoadwatchError

REPOSITORY_FORMAT_VERSION = 1
METADATA = "metadata"
PLAN_TARGET = "plan.json"
STAMP_FIELD = "x-roadwatch"


class Stamp(msgspec.Struct, frozen=True):
    """A stamp is signed as part of the root and the timestamp."""

    format_version: int
    fleet: str
    """The fleet's id is random, and stays the same through every key rotation."""
    signed_at: int


def stamp_of(metadata: Signed) -> Stamp:
    """Raises RoadwatchError."""
    try:
        stamp = msgspec.convert(metadata.unrecognized_fields.get(STAMP_FIELD), Stamp)
    except msgspec.ValidationError as error:
        raise RoadwatchError(f"This {metadata.type}.json was not made by `roadwatch fleet`.") from error
    refuse_if_newer("The repository", stamp.format_version, REPOSITORY_FORMAT_VERSION)
    return stamp


def plan_name(sha256: str) -> str:
    return f"targets/{sha256}.{PLAN_TARGET}"


def bundle_name(sha256: str) -> str:
    return f"bundles/{sha256}.bundle"


PLAN_FORMAT_VERSION = 1
MAX_PLAN_BYTES = 4 * 2**20


class Release(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Version
    sha256: Sha256
    size_bytes: Annotated[int, msgspec.Meta(ge=1)]
    monitors: tuple[str, ...]
    percent: Percent = 0.0
    groups: tuple[str, ...] = ()
    attempt: int = 1
    """Raising this makes vehicles that rejected the release try it again."""
    terms: Terms = Terms()


class Plan(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format_version: int = PLAN_FORMAT_VERSION
    serial: int = 1
    releases: tuple[Release, ...] = ()
    """The oldest release comes first."""
    groups: dict[str, frozenset[str]] = {}
    pins: dict[str, str] = {}
    """A pin gives one vehicle a version of its own."""

    def release_for(self, vehicle: str) -> Release | None:
        """Return the release that the vehicle is pinned to, or else the newest whose percentage or groups cover it."""
        if vehicle in self.pins:
            return next((release for release in self.releases if release.version == self.pins[vehicle]), None)
        place = place_of(vehicle)
        for release in reversed(self.releases):
            if place < release.percent or any(vehicle in self.groups.get(group, ()) for group in release.groups):
                return release
        return None

    def terms_for(self, release: Release, active_sha256: str | None) -> Terms:
        """A rollback waives the comparison, since the release that it leaves is no measure of what is right."""
        for later in self.releases[self.releases.index(release) + 1 :]:
            if later.sha256 == active_sha256:
                added = (name for name in later.monitors if name not in release.monitors)
                return replace(
                    release.terms, waive_comparison=True, drop_monitors=(*release.terms.drop_monitors, *added)
                )
        return release.terms


def place_of(vehicle: str) -> float:
    """Return where a vehicle stands in every rollout, from 0 up to 100. It depends on the id alone."""
    return int.from_bytes(hashlib.sha256(vehicle.encode()).digest()[:4]) * 100 / 2**32


def decode_plan(document: bytes) -> Plan:
    """Raises RoadwatchError."""
    try:
        return decode_versioned(document, Plan, PLAN_FORMAT_VERSION)
    except BundleError as error:
        raise RoadwatchError(f"The fleet's plan is refused: {error}.") from error
