"""What importing needs of a classifier, whatever trained it."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np

from export.graphs.builder import GraphBuilder
from export.graphs.proof import each_column_blanked
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Floats

_ROUNDING = 1e-5


class UnusableModelError(RoadwatchError):
    """A model that cannot be imported."""


class OwnClassifier(ABC):
    library: Literal["lightgbm", "xgboost", "scikit-learn", "onnx"]
    width: int
    """The model reads this many columns."""
    column_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    """`column_names` and `class_names` are empty if the model does not store them."""
    trees: Any = None
    """The library's own object, if the model is a forest and nothing else."""

    @abstractmethod
    def predict(self, rows: Floats) -> Floats:
        """Return the library's own probabilities, with a column for each class. A missing value may make it fail."""

    @abstractmethod
    def add_to(self, builder: GraphBuilder, rows: str, class_index: int) -> str:
        """Add the nodes from float64 rows to one class's probability, as a float64 column. Raises RoadwatchError."""

    def needed_columns(self, complete_row: Floats) -> list[int]:
        """Return the columns that must not be missing, as the model then gives no answer."""
        trials = each_column_blanked(complete_row[None], [np.nan])
        if self._answers(trials):
            return []
        return [column for column, row in enumerate(trials) if not self._answers(row[None])]

    def _answers(self, rows: Floats) -> bool:
        try:
            return bool(np.isfinite(self.predict(rows)).all())
        except ValueError:
            return False


def by_class(probabilities: Any) -> Floats:
    """Return a column for each class, since a two-class model may give the second class's probability alone."""
    given = np.asarray(probabilities, np.float64).reshape(len(probabilities), -1)
    return np.hstack([1 - given, given]) if given.shape[1] == 1 else given


def are_probabilities(answers: Floats) -> bool:
    known = answers[np.isfinite(answers).all(axis=1)]
    return bool(len(known) and known.min() >= -_ROUNDING and np.abs(known.sum(axis=1) - 1).max() <= 100 * _ROUNDING)
