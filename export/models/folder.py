"""A model folder: what `train` writes and `export` reads. It holds `model.json`, the graphs and `report.html`."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edge.bundle.manifest import BundleError, Model, decode_versioned
from edge.monitors.kinds import AnySpec
from edge.scoring.monitor import LoadedModel
from edge.scoring.runtime import Graph
from export.graphs.proof import ProvenGraph
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import sync_folder, write_file

MODEL_FOLDER_FORMAT_VERSION = 3
REPORT_NAME = "report.html"
_DESCRIPTION_NAME = "model.json"
_FILE_BROWSERS_OWN = {".DS_Store", "Thumbs.db", "desktop.ini"}
"""macOS and Windows leave these in a folder that was only looked at."""


class _ModelFile(msgspec.Struct, forbid_unknown_fields=True):
    format_version: int
    model: Model


@dataclass(frozen=True)
class ConvertedModel:
    """A trained model as data alone: its description, and its graphs by name."""

    model: Model
    graphs: Mapping[str, bytes]

    @classmethod
    def of(cls, spec: AnySpec, graphs: Mapping[str, ProvenGraph], provenance: Mapping[str, str]) -> "ConvertedModel":
        known_answers = {name: graph.known_answers for name, graph in graphs.items()}
        return cls(Model(spec, known_answers, dict(provenance)), {name: graphs[name].onnx_bytes for name in graphs})

    def load(self) -> LoadedModel:
        """Load the graphs, so that the model scores as it would on a gateway."""
        return LoadedModel(self.model.spec, {name: Graph(data) for name, data in self.graphs.items()})


def check_replaceable(folder: Path) -> None:
    """Raises RoadwatchError if writing a model would delete anything but an older model at `folder`."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise RoadwatchError(f"{folder} is a file, and a model is a folder. Give -o another name.")
    names = {path.name for path in folder.iterdir()} - _FILE_BROWSERS_OWN
    if _DESCRIPTION_NAME in names:
        names = {name for name in names if not name.endswith(".onnx")} - {_DESCRIPTION_NAME, REPORT_NAME}
    if names:
        raise RoadwatchError(f"{folder} holds {min(names)}, which is no part of a model. Give -o a new folder.")


def write_model_folder(folder: Path, converted: ConvertedModel, report_html: str) -> None:
    """Write the whole folder or none of it."""
    check_replaceable(folder)
    folder = folder.resolve()
    description = msgspec.json.encode(_ModelFile(MODEL_FOLDER_FORMAT_VERSION, converted.model))
    files = {_DESCRIPTION_NAME: msgspec.json.format(description), REPORT_NAME: report_html.encode()}
    files |= {f"{name}.onnx": data for name, data in converted.graphs.items()}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        for name, data in files.items():
            write_file(new / name, data)
        if folder.exists():
            folder.rename(old)
        try:
            new.rename(folder)
        except OSError:  # Windows refuses this while a virus scanner has one of the new files open.
            if old.exists():
                old.rename(folder)
            raise
        sync_folder(folder.parent)


def read_model_folder(folder: Path) -> ConvertedModel:
    """Read what `write_model_folder` wrote. Raises RoadwatchError, or OSError if a graph is missing."""
    if not (folder / _DESCRIPTION_NAME).is_file():
        raise RoadwatchError(f"{folder} is not a model folder: it has no {_DESCRIPTION_NAME}. `train` makes one.")
    try:
        document = (folder / _DESCRIPTION_NAME).read_bytes()
        model = decode_versioned(document, _ModelFile, MODEL_FOLDER_FORMAT_VERSION).model
    except BundleError as error:
        raise BundleError(f"Model {folder} is refused: {error}.") from error
    return ConvertedModel(model, {name: (folder / f"{name}.onnx").read_bytes() for name in model.graphs})
