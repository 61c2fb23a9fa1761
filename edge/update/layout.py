"""Where things stand in a fleet's repository, and what we add to TUF's metadata. Publisher and vehicle share this."""

import msgspec
from tuf.api.metadata import Signed

from edge.versions import refuse_if_newer
from firmware_bridge.errors import RoadwatchError

REPOSITORY_FORMAT_VERSION = 1
METADATA = "metadata"
PLAN_TARGET = "plan.json"
STAMP_FIELD = "x-roadwatch"


class Stamp(msgspec.Struct, frozen=True):
    """Signed as part of the root and the timestamp."""

    format_version: int
    fleet: str
    """Random, and the same through every key rotation."""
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
