"""Reading a model's file. Each format here is data alone: a pickle would run code, and is never opened."""

import codecs
import re
from pathlib import Path

import lightgbm
import xgboost

from edge.scoring.runtime import GraphError
from export.graphs.classifiers.classifier import OwnClassifier, UnusableModelError
from export.graphs.classifiers.estimators import Estimator
from export.graphs.classifiers.onnx_graphs import OnnxClassifier

MAX_MODEL_MIB = 64
_PICKLE_STARTS = b"\x80", b"\x78", b"\x1f\x8b", b"BZh", b"\xfd7zXZ"
"""A file starts with one of these if it is a pickle, or one of joblib's compressed pickles."""
_ONNX_START = b"\x08"
_FORMATS = "an ONNX file, or what `save_model` of LightGBM or XGBoost writes"


def read_classifier(path: Path) -> OwnClassifier:
    """The format is told by the contents. Raises UnusableModelError and OSError."""
    with path.open("rb") as file:
        data = file.read(MAX_MODEL_MIB * 2**20 + 1).removeprefix(codecs.BOM_UTF8)
    try:
        if path.stat().st_size > MAX_MODEL_MIB * 2**20:
            raise UnusableModelError(f"it is over {MAX_MODEL_MIB} MiB, which no gateway could hold")
        if data.startswith(_ONNX_START):
            return OnnxClassifier(data)
        if data.lstrip().startswith(b"tree"):
            return Estimator(_read_lightgbm(data))
        if data.lstrip().startswith(b"{"):
            return Estimator(_read_xgboost(data))
        if data.startswith(_PICKLE_STARTS):
            raise UnusableModelError(
                "it is a pickle or an archive, and loading a pickle runs whatever code it holds. "
                f"Give {_FORMATS}, or hand the fitted model to `export.api.import_aps` in Python"
            )
        raise UnusableModelError(f"it is no model that can be read. Give {_FORMATS}")
    except (UnusableModelError, GraphError) as error:
        raise UnusableModelError(f"Cannot import {path}: {error}.") from error


def _read_lightgbm(data: bytes) -> lightgbm.Booster:
    text = "\n".join(data.decode(errors="replace").splitlines())
    if "\nend of trees" not in text:
        raise UnusableModelError("this LightGBM file is cut short")
    try:
        # Given the trees' sizes in bytes, LightGBM reads them on threads where any error ends the whole process.
        return lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text) + "\n")
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise UnusableModelError(f"LightGBM cannot read it: {error}") from error


def _read_xgboost(data: bytes) -> xgboost.Booster:
    try:
        return xgboost.Booster(model_file=bytearray(data.lstrip()))
    except (xgboost.core.XGBoostError, UnicodeDecodeError) as error:
        raise UnusableModelError(f"it is damaged, or is a dump and no model. Give {_FORMATS}") from error
