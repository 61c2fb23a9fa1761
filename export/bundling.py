"""Combining models into a bundle, which is checked and measured before it is written."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from edge.bundle.archive import pack
from edge.bundle.budget import check_fits
from edge.bundle.manifest import BundleError, Manifest, Version
from edge.bundle.measure import measure_bundle_mib
from export.model_folder import ConvertedModel
from firmware_bridge.files import atomic_write

_MEMORY_STEP_MIB = 0.25  # Measurements differ by a few pages from run to run, so the figure is rounded up.


def write_bundle(
    models: Sequence[ConvertedModel], path: Path, version: str | None, memory_budget_mib: float
) -> Manifest:
    """With no version given, it is a digest of the models. Raises BundleError, and then writes nothing."""
    graphs = {converted.model.spec.name: converted.graphs for converted in models}
    described = tuple(converted.model for converted in models)
    if version is None:
        version = hashlib.sha256(msgspec.json.encode((described, graphs))).hexdigest()[:10]
    try:
        manifest = Manifest(version=msgspec.convert(version, Version), memory_mib=0, models=described)
    except msgspec.ValidationError as error:
        raise BundleError("A version is 1 to 64 characters of text on one line.") from error
    except ValueError as error:
        raise BundleError(f"Cannot make a bundle: {error}.") from error

    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, path.name)
        trial.write_bytes(pack(manifest, graphs))
        memory_mib = math.ceil(measure_bundle_mib(trial) / _MEMORY_STEP_MIB) * _MEMORY_STEP_MIB
    try:
        check_fits(memory_mib, memory_budget_mib)
    except BundleError as error:
        raise BundleError(f"Bundle {path.name} was not written: {error}.") from error
    manifest = msgspec.structs.replace(manifest, memory_mib=memory_mib)
    with atomic_write(path) as file:
        file.write(pack(manifest, graphs))
    return manifest
