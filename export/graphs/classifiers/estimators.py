"""A fitted scikit-learn estimator or pipeline, or a LightGBM or XGBoost model."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
import xgboost

from export.graphs.builder import GraphBuilder
from export.graphs.classifiers.classifier import OwnClassifier, UnusableModelError, by_class
from export.graphs.stock import STOCK_OPSETS, add_stock
from export.graphs.trees.libraries import is_boosted, is_forest, read_forest, unwrapped
from export.graphs.trees.node import add_forest
from firmware_bridge.frames import Floats

_MADE_UP_NAME = re.compile(r"(Column_|f|x)?\d+")
"""Libraries make up such names for the columns of a plain array, so they say nothing about a table."""


class Estimator(OwnClassifier):
    def __init__(self, model: Any) -> None:
        """Raises UnusableModelError unless the model is a fitted classifier that gives probabilities."""
        if isinstance(model, lightgbm.Booster):
            self.width, names = model.num_feature(), model.feature_name()
        elif isinstance(model, xgboost.Booster):
            self.width, names = model.num_features(), list(model.feature_names or ())
        elif hasattr(model, "predict_proba") and hasattr(model, "n_features_in_"):
            self.width, names = model.n_features_in_, list(getattr(model, "feature_names_in_", ()))
            self.class_names = tuple(map(str, model.classes_))
        else:
            raise UnusableModelError(
                f"This {type(model).__name__} is no fitted classifier with probabilities. It needs `predict_proba`."
            )
        if not all(map(_MADE_UP_NAME.fullmatch, names)):
            self.column_names = tuple(names)
        self._model, self._frame_columns = model, names
        *self._transformers, self._last = _steps(model)
        self.trees = self._last if is_forest(self._last) and not self._transformers else None
        match unwrapped(self.trees):
            case lightgbm.Booster():
                self.library = "lightgbm"
            case xgboost.Booster():
                self.library = "xgboost"
            case _:
                self.library = "scikit-learn"

    def predict(self, rows: Floats) -> Floats:
        if isinstance(self._model, lightgbm.Booster):
            return by_class(self._model.predict(rows))
        if isinstance(self._model, xgboost.Booster):
            return by_class(unwrapped(self._model).inplace_predict(rows))
        with warnings.catch_warnings(action="ignore"):  # Steps warn of columns that are unnamed or were all empty.
            return by_class(self._model.predict_proba(self._as_fitted(rows)))

    def add_to(self, builder: GraphBuilder, rows: str, class_index: int) -> str:
        """Convert each step alone, so that one in float32 leaves the others exact, and trees get our own writer."""
        for transformer in self._transformers:
            rows = add_stock(builder, rows, transformer)
        if not is_forest(self._last):
            builder.opsets = STOCK_OPSETS
            return builder.op("Gather", add_stock(builder, rows, self._last), [class_index], axis=1)
        forest = read_forest(self._last, np.float64)
        if not is_boosted(self._last):
            return add_forest(builder, rows, forest.mixed(np.eye(len(forest.intercept))[class_index]), np.float64)
        margins = add_forest(builder, rows, forest, np.float64)
        if len(forest.intercept) == 1:
            return builder.op("Sigmoid", margins if class_index else builder.op("Neg", margins))
        return builder.op("Gather", builder.op("Softmax", margins), [class_index], axis=1)

    def _as_fitted(self, rows: Floats) -> Any:
        """A ColumnTransformer that was fitted on a DataFrame takes nothing else, and whoever fitted one has pandas."""
        if not (self._frame_columns and any(hasattr(step, "transformers_") for step in self._transformers)):
            return rows.copy()  # The rows are copied because a step may be set to work in place.
        import pandas

        return pandas.DataFrame(rows, columns=self._frame_columns)


def _steps(model: Any) -> Iterator[Any]:
    """Yield the steps that a prediction passes through. Resamplers such as SMOTE act only in training."""
    if hasattr(model, "best_estimator_"):
        yield from _steps(model.best_estimator_)
    elif hasattr(model, "steps"):
        for _, step in model.steps:
            yield from _steps(step)
    elif model not in (None, "passthrough") and not hasattr(model, "fit_resample"):
        yield model
