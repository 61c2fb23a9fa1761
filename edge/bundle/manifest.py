"""The manifest: all that a bundle says about itself."""

from typing import Annotated, TypeVar

import msgspec

from edge.bundle.known_answers import KnownAnswers
from edge.monitors.kinds import AnySpec
from edge.scoring.monitor import Name
from edge.scoring.records import FrameRecord
from firmware_bridge.errors import RoadwatchError

BUNDLE_FORMAT_VERSION = 3
RESERVED_NAMES = ("type", *FrameRecord.__struct_fields__)

Version = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f]{1,64}\Z")]
_Document = TypeVar("_Document")


class BundleError(RoadwatchError):
    """A bundle or a model that must not be run."""


class Model(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    spec: AnySpec
    graphs: dict[Name, KnownAnswers] = {}
    """Each graph is stored as `<name>.onnx`."""
    provenance: dict[str, str] = {}
    """This says how the model was made: the data's digest, the seed and the libraries' versions."""

    def __post_init__(self) -> None:
        if self.spec.name in RESERVED_NAMES:
            raise ValueError(f"a model cannot be named {self.spec.name!r}, which is a field of every record")


class Manifest(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format_version: int = BUNDLE_FORMAT_VERSION
    version: Version
    min_runtime_version: tuple[int, int] = (1, 24)
    """This is the oldest onnxruntime that runs these graphs."""
    memory_mib: Annotated[float, msgspec.Meta(ge=0)]
    """Loading and running the bundle adds this much to a process, as `export` measured it."""
    models: Annotated[tuple[Model, ...], msgspec.Meta(min_length=1, max_length=32)]

    def __post_init__(self) -> None:
        names = [model.spec.name for model in self.models]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two models are named {min(repeated)!r}; train one again with another --name")


class _Versioned(msgspec.Struct):
    format_version: int


def decode_versioned(document: bytes, kind: type[_Document], newest_version: int) -> _Document:
    """Decode JSON whose `format_version` is looked at first, so that a newer one is refused as such.

    Raises BundleError.
    """
    try:
        found = msgspec.json.decode(document, type=_Versioned).format_version
        if found > newest_version:
            raise BundleError(
                f"its format version {found} is newer than this roadwatch reads ({newest_version}); upgrade roadwatch"
            )
        return msgspec.json.decode(document, type=kind)
    except (ValueError, RecursionError) as error:
        raise BundleError(f"its description is damaged: {error}") from error
