"""A fitted classifier, with the columns that it reads and how it prepares them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from numpy.typing import NDArray
from xgboost import XGBClassifier

from edge.monitors.aps import Library
from firmware_bridge.frames import Floats

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_USUAL_SHARE_OF_ROWS = 0.99
_MOST_MISSING_SHARE = 0.75
"""A row that lacks more than this is never called healthy, even if such rows were common in training."""


def new_estimator(library: Library, seed: int, settings: dict[str, Any]) -> Any:
    """Make an estimator that fits the same trees on any number of cores, and ranks counters by their total gain."""
    settings = settings | {"random_state": seed, "n_jobs": 1}
    if library == "xgboost":
        return XGBClassifier(**settings, importance_type="total_gain")
    return LGBMClassifier(**settings, importance_type="gain", deterministic=True, force_col_wise=True, verbose=-1)


def tree_inputs(values: Floats, *, fill_missing: bool) -> NDArray[np.float32]:
    """Trees are grown on float32, which is what their graph will compare."""
    rows = values.clip(-_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32)
    return np.nan_to_num(rows) if fill_missing else rows


@dataclass(frozen=True)
class FlagClassifier:
    estimator: Any
    """An LGBMClassifier or an XGBClassifier."""
    columns: list[int]
    fills_missing: bool
    """If this is set, missing values are read as 0."""
    settings: dict[str, float]
    """These are the settings worth reporting, under the library's names for them."""

    def probability(self, values: Floats) -> Floats:
        """Return each row's probability of a fault. The rows must hold all of the table's columns."""
        rows = tree_inputs(values[:, self.columns], fill_missing=self.fills_missing)
        return np.asarray(self.estimator.predict_proba(rows)[:, 1], np.float64)


def max_missing(values: Floats) -> int:
    """Return how many columns a new row may lack before it is too unlike these rows to be called healthy."""
    usual = np.quantile(np.isnan(values).sum(axis=1), _USUAL_SHARE_OF_ROWS, method="inverted_cdf")
    return int(min(usual, _MOST_MISSING_SHARE * values.shape[1]))
