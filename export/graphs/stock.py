"""scikit-learn's estimators by way of the stock converters, skl2onnx and onnxmltools."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from sklearn.impute import SimpleImputer

from edge.scoring.runtime import open_session
from export.graphs.builder import OPSETS, GraphBuilder
from firmware_bridge.errors import RoadwatchError

STOCK_OPSETS = OPSETS | {"ai.onnx.ml": 3}
"""The converters write tree operators that later versions of `ai.onnx.ml` no longer have."""
_LONGEST_REASON = 300


def add_stock(builder: GraphBuilder, rows: str, estimator: Any) -> str:
    """Add a transformer's output or a classifier's probabilities, from float64 rows to float64.

    The graph computes in float64, as the estimator does, wherever onnxruntime can. Raises RoadwatchError.
    """
    width = estimator.n_features_in_
    # Only a ColumnTransformer finds its columns by name, and for that each must be an input of its own.
    names = list(getattr(estimator, "feature_names_in_", ())) if hasattr(estimator, "transformers_") else []
    for dtype in np.float64, np.float32:
        try:
            model = _converted(estimator, names, width, dtype)
            open_session(model.SerializeToString())
            break
        except Exception as error:  # The converters' errors share no narrower base.
            if dtype is np.float32:
                reason = " ".join(str(error).split())[:_LONGEST_REASON]
                raise RoadwatchError(f"skl2onnx cannot convert {type(estimator).__name__}: {reason}") from error
    cast = builder.cast(rows, dtype)
    inputs = [builder.op("Gather", cast, [column], axis=1) for column in range(len(names))] or [cast]
    return builder.cast(builder.embed(model.graph, inputs, model.graph.output[-1].name), np.float64)


def _converted(estimator: Any, names: Sequence[str], width: int, dtype: type) -> onnx.ModelProto:
    import skl2onnx  # skl2onnx is slow to import, and most models are trees, which do not need it.
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

    _register_boosters()
    tensor = DoubleTensorType if dtype is np.float64 else FloatTensorType
    with warnings.catch_warnings(action="ignore"):
        model: onnx.ModelProto = skl2onnx.convert_sklearn(
            estimator,
            initial_types=[(name, tensor([None, 1])) for name in names] or [("rows", tensor([None, width]))],
            target_opset=STOCK_OPSETS,
            options={id(estimator): {"zipmap": False}} if hasattr(estimator, "predict_proba") else None,
            custom_conversion_functions={SimpleImputer: _write_imputer},
            custom_shape_calculators={SimpleImputer: _shape_imputer},
        )
    return model


@functools.cache
def _register_boosters() -> None:
    """Teach skl2onnx boosted trees, since our own writer cannot reach them inside an estimator such as a calibrator."""
    from lightgbm import LGBMClassifier
    from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
    from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
    from skl2onnx import update_registered_converter
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes as shapes
    from xgboost import XGBClassifier

    options = {"nocl": [True, False], "zipmap": [True, False], "raw_scores": [True, False]}
    for kind, converter in (LGBMClassifier, convert_lightgbm), (XGBClassifier, convert_xgboost):
        update_registered_converter(kind, kind.__name__, shapes, converter, options=options)


def _shape_imputer(operator: Any) -> None:
    operator.outputs[0].type = type(operator.inputs[0].type)([None, len(operator.raw_operator.get_feature_names_out())])


def _write_imputer(scope: Any, operator: Any, container: Any) -> None:
    """The stock imputer drops no empty column, and its float32 moves values across the thresholds of later trees."""
    from skl2onnx.algebra import onnx_ops as ops
    from skl2onnx.common.data_types import guess_numpy_type, guess_proto_type

    imputer, given, version = operator.raw_operator, operator.inputs[0].type, {"op_version": container.target_opset}
    fills, marker = (
        np.array(value, guess_numpy_type(given)) for value in (imputer.statistics_, imputer.missing_values)
    )
    rows = ops.OnnxConcat(*operator.inputs, axis=1, **version)
    gaps = ops.OnnxIsNaN(rows, **version) if np.isnan(marker) else ops.OnnxEqual(rows, marker, **version)
    filled = ops.OnnxWhere(gaps, fills, rows, **version)
    parts = [ops.OnnxGather(filled, np.flatnonzero(~np.isnan(fills)), axis=1, **version)]
    if imputer.add_indicator:
        marked = ops.OnnxGather(gaps, imputer.indicator_.features_.astype(np.int64), axis=1, **version)
        parts.append(ops.OnnxCast(marked, to=guess_proto_type(given), **version))
    ops.OnnxConcat(*parts, axis=1, output_names=operator.outputs[:1], **version).add_to(scope, container)
