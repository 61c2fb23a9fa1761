"""The default recipe's trees: missing values stay missing, and nothing is resampled."""

import numpy as np

from edge.monitors.aps import Library
from firmware_bridge.frames import Floats
from training.aps.classifier import FlagClassifier, new_estimator, tree_inputs
from training.aps.folds import Flags

MAX_COUNTERS = 64
"""Parsing a wide row costs a gateway more than the trees do, and the weakest counters add only noise."""

_SHARED: dict[str, float] = {"n_estimators": 120, "learning_rate": 0.08, "reg_lambda": 3}
_SETTINGS: dict[Library, dict[str, float]] = {
    # Random cut points give smoother odds between the few faults than the best cut points do.
    "lightgbm": _SHARED | {"num_leaves": 16, "colsample_bytree": 0.4, "max_bin": 63, "extra_trees": True},
    "xgboost": _SHARED | {"max_leaves": 16, "max_depth": 8, "colsample_bytree": 0.2, "max_bin": 64},
}
_ROWS_A_LEAF = 20


def fit_cost_recipe(values: Floats, faulty: Flags, library: Library, seed: int) -> FlagClassifier:
    """A wide table is fitted twice: the first fit ranks the counters."""
    rows = tree_inputs(values, fill_missing=False)
    settings = _SETTINGS[library]
    if library == "lightgbm":
        settings = settings | {"min_child_samples": min(_ROWS_A_LEAF, len(rows) // 10)}
    columns = list(range(rows.shape[1]))
    estimator = new_estimator(library, seed, settings).fit(rows, faulty)
    if len(columns) > MAX_COUNTERS:
        columns = sorted(np.argsort(-estimator.feature_importances_, kind="stable")[:MAX_COUNTERS].tolist())
        estimator = new_estimator(library, seed, settings).fit(rows[:, columns], faulty)
    return FlagClassifier(estimator, columns, fills_missing=False, settings=settings)
