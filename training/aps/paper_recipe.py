"""The recipe of Kumar and others, "Sensor Fault Detection": zeros for gaps, SMOTE with Tomek links, boosted trees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import ParameterGrid, train_test_split

from edge.monitors.aps import Library
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Floats
from training.aps.classifier import FlagClassifier, new_estimator, tree_inputs
from training.aps.costs import FlaggedRows
from training.aps.folds import Flags, Trucks, split_into_folds

THRESHOLD = 0.5
GRID = ParameterGrid(
    {
        "num_leaves": [10, 20, 31, 56, 127],
        "min_child_samples": [30, 50, 100, 300, 400],
        "reg_alpha": [0, 1, 1.5],
        "reg_lambda": [0, 1],
        "learning_rate": [0.01, 0.2, 0.5, 0.7],
    }
)
"""The paper lists both `lambda_l1` and `reg_alpha`. They are one setting, and LightGBM obeys the first's values."""
SEARCH_FOLDS = 3

_PAPERS_CHOICE = {"num_leaves": 56, "min_child_samples": 400, "reg_alpha": 0, "reg_lambda": 0, "learning_rate": 0.7}
_XGBOOST_DEFAULTS = {"max_depth": 6, "learning_rate": 0.3}  # The paper gives no settings for XGBoost.
_TREES = 100
_SMOTE_NEIGHBOURS = 5
_MOST_MISSING_SHARE = 0.6
_Rows = NDArray[np.float32]


def fit_paper_recipe(
    values: Floats, faulty: Flags, library: Library, seed: int, grid_points: int, trucks: Trucks
) -> FlagClassifier:
    """With `grid_points`, LightGBM's settings are the most accurate of that many from GRID. Raises RoadwatchError."""
    columns, rows = _zero_filled(values)
    settings = _XGBOOST_DEFAULTS if library == "xgboost" else _PAPERS_CHOICE
    if grid_points:
        settings = _most_accurate(grid_sample(grid_points, seed), rows, faulty, trucks, seed)
    rows, faulty = _resampled(rows, faulty, seed)
    settings = _for_table_size(settings, len(rows))
    return FlagClassifier(_fit(rows, faulty, library, settings, seed), columns, fills_missing=True, settings=settings)


def grid_sample(points: int, seed: int) -> list[dict[str, float]]:
    """List settings to try: first the paper's own choice, and then others of its grid at random."""
    shuffled = (GRID[index] for index in np.random.default_rng(seed).permutation(len(GRID)).tolist())
    return [_PAPERS_CHOICE, *(settings for settings in shuffled if settings != _PAPERS_CHOICE)][:points]


def resampled_before_splitting(values: Floats, faulty: Flags, seed: int) -> FlaggedRows:
    """The paper's own score, which leaks: its test rows hold blends of the faults that it trained on."""
    rows, faulty = _resampled(_zero_filled(values)[1], faulty, seed)
    seen, unseen = train_test_split(np.arange(len(rows)), test_size=0.2, stratify=faulty, random_state=seed)
    estimator = _fit(rows[seen], faulty[seen], "lightgbm", _for_table_size(_PAPERS_CHOICE, len(seen)), seed)
    probability = estimator.predict_proba(rows[unseen])[:, 1]
    return FlaggedRows(faulty[unseen], probability, probability >= THRESHOLD)


def _zero_filled(values: Floats) -> tuple[list[int], _Rows]:
    columns = np.flatnonzero(np.isnan(values).mean(axis=0) <= _MOST_MISSING_SHARE).tolist()
    if not columns:
        raise RoadwatchError(
            f"The paper's recipe drops columns that are over {_MOST_MISSING_SHARE:.0%} missing, and here all are. "
            "Use --recipe cost, without --compare."
        )
    return columns, tree_inputs(values[:, columns], fill_missing=True)


def _resampled(rows: _Rows, faulty: Flags, seed: int) -> tuple[_Rows, Flags]:
    from imblearn.combine import SMOTETomek  # imblearn is slow to import, and the default recipe does not need it.
    from imblearn.over_sampling import SMOTE

    neighbours = min(_SMOTE_NEIGHBOURS, faulty.sum() - 1, (~faulty).sum() - 1)
    smote = SMOTE(k_neighbors=int(neighbours), random_state=seed)
    more_rows, more_faulty = SMOTETomek(smote=smote).fit_resample(rows, faulty)
    return more_rows, more_faulty


def _most_accurate(
    candidates: list[dict[str, float]], rows: _Rows, faulty: Flags, trucks: Trucks, seed: int
) -> dict[str, float]:
    right = np.zeros(len(candidates))
    for seen in split_into_folds(faulty, trucks, seed, SEARCH_FOLDS):
        balanced_rows, balanced_faulty = _resampled(rows[seen], faulty[seen], seed)
        for index, settings in enumerate(candidates):
            estimator = _fit(
                balanced_rows, balanced_faulty, "lightgbm", _for_table_size(settings, len(balanced_rows)), seed
            )
            right[index] += (estimator.predict(rows[~seen]) == faulty[~seen]).sum()
    return candidates[int(right.argmax())]


def _for_table_size(settings: dict[str, float], rows: int) -> dict[str, float]:
    """Lower the rows that a leaf needs, since with the paper's 400 a small table could not be split at all."""
    return {name: min(value, rows // 4) if name == "min_child_samples" else value for name, value in settings.items()}


def _fit(rows: _Rows, faulty: Flags, library: Library, settings: dict[str, float], seed: int) -> Any:
    return new_estimator(library, seed, {"n_estimators": _TREES, **settings}).fit(rows, faulty)
