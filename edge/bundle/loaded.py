"""A bundle that is checked and ready to score."""

from pathlib import Path

from edge.bundle.archive import Archive, open_archive
from edge.bundle.budget import check_fits
from edge.bundle.manifest import BundleError, Model
from edge.monitors.kinds import NO_BUNDLE, bundle_of
from edge.scoring.monitor import Bundle, LoadedModel
from edge.scoring.runtime import RUNTIME_VERSION, Graph


def load_bundle(path: Path, memory_budget_mib: float | None = None, *, is_shared: bool = False) -> Bundle:
    """Load a bundle and check its known answers. One that cannot fit the budget is refused before it is loaded.

    Raises BundleError, or OSError if the file cannot be opened.
    """
    with open_archive(path) as archive:
        manifest = archive.manifest
        if tuple(map(int, RUNTIME_VERSION.split(".")[:2])) < manifest.min_runtime_version:
            needed = ".".join(map(str, manifest.min_runtime_version))
            raise BundleError(f"it needs onnxruntime {needed} or newer, and this is {RUNTIME_VERSION}")
        if memory_budget_mib is not None:
            check_fits(max(manifest.memory_mib, archive.expanded_bytes / 2**20), memory_budget_mib)
        return bundle_of(manifest.version, [_load_model(archive, model, is_shared) for model in manifest.models])


def shared_bundle(path: Path | None) -> Bundle:
    """A bundle for workers to score logs with. With no path, it has the monitors that need no training."""
    return load_bundle(path, is_shared=True) if path else NO_BUNDLE


def _load_model(archive: Archive, model: Model, is_shared: bool) -> LoadedModel:
    graphs = {name: Graph(archive.graph_bytes(model.spec.name, name), is_shared) for name in model.graphs}
    for name, known_answers in model.graphs.items():
        known_answers.check(graphs[name])
    return LoadedModel(model.spec, graphs)
