"""The paper's six classifiers, each at the paper's size and at smaller ones for a gateway."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from edge.monitors.methane.verdict import FOE_LEVELS
from firmware_bridge.frames import Floats
from training.methane.features import EncodedFactors, Features
from training.methane.survey import Indices

# The MLP's epochs are capped on purpose. Fits run on threads, where `catch_warnings` is not safe.
warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.neural_network")


@dataclass(frozen=True)
class ModelSize:
    description: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    max_rows: int | None = None
    """Only trees can do without the table of training scores, so other graphs grow with the rows they learn from."""


@dataclass(frozen=True)
class ClassifierKind:
    title: str
    make: Callable[..., Any]
    sizes: tuple[ModelSize, ...]
    """The sizes run from the smallest up to the paper's own."""

    @property
    def paper_size(self) -> ModelSize:
        return self.sizes[-1]

    def fit(
        self,
        size: ModelSize,
        values: Floats,
        labels: Indices,
        seed: int,
        fit_features: Callable[[Floats], Features] = EncodedFactors.fit,
    ) -> "FittedClassifier":
        classes = np.unique(labels)
        if size.max_rows and len(labels) > size.max_rows:
            step = math.ceil(len(labels) / size.max_rows)
            kept = np.concatenate([np.flatnonzero(labels == level)[::step] for level in classes])
            values, labels = values[kept], labels[kept]
        features = fit_features(values)
        if len(classes) == 1:  # This happens when a fold of a short survey trains on days of one class.
            return FittedClassifier(features, DummyClassifier().fit(values, labels), values, labels)
        estimator = self.make(**size.parameters)
        if "random_state" in estimator.get_params():
            estimator.set_params(random_state=seed)
        estimator.fit(features(values), classes.searchsorted(labels))
        return FittedClassifier(features, estimator, values, labels)


@dataclass(frozen=True)
class FittedClassifier:
    features: Features
    estimator: Any
    values: Floats
    labels: Indices
    """The training rows are kept because the KNN graph holds them, and scikit-learn has no public way to them."""

    def probabilities(self, values: Floats, **options: Any) -> Floats:
        """Return a column for each of the three classes, whether or not training saw that class."""
        probabilities = np.zeros((len(values), len(FOE_LEVELS)))
        probabilities[:, np.unique(self.labels)] = self.estimator.predict_proba(self.features(values), **options)
        return probabilities


def _boosted(rounds: int, leaves: int) -> ModelSize:
    """Growing the best leaf first, in large steps, gets the most from each node."""
    growth = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": leaves}
    steps = {"n_estimators": rounds, "learning_rate": 0.7, "min_child_weight": 0.1, "max_bin": 1024}
    return ModelSize(f"{rounds} rounds of up to {leaves} leaves", growth | steps)


def _forest(trees: int, leaves: int) -> ModelSize:
    return ModelSize(f"{trees} trees of up to {leaves:,} leaves", {"n_estimators": trees, "max_leaf_nodes": leaves})


def _by_rows(description: str) -> tuple[ModelSize, ...]:
    limited = [
        ModelSize(f"{description}, from up to {rows:,} rows", max_rows=rows)
        for rows in (1000, 4000, 8000, 16_000, 32_000)
    ]
    return (*limited, ModelSize(description))


CLASSIFIERS = {
    "xgboost": ClassifierKind(
        "XGBoost",
        partial(XGBClassifier, n_jobs=1),
        (
            *(_boosted(*shape) for shape in ((5, 8), (10, 16), (10, 48), (10, 96), (12, 128), (15, 128), (20, 128))),
            *(_boosted(*shape) for shape in ((30, 192), (50, 256))),
            ModelSize("300 rounds of depth 12", {"n_estimators": 300, "max_depth": 12, "learning_rate": 0.1}),
        ),
    ),
    "random-forest": ClassifierKind(
        "random forest",
        RandomForestClassifier,
        (
            *(_forest(*shape) for shape in ((5, 32), (5, 256), (6, 512), (5, 1024), (9, 1024), (15, 2048), (30, 4096))),
            ModelSize("100 trees", {"n_estimators": 100}),
        ),
    ),
    "knn": ClassifierKind("KNN", partial(KNeighborsClassifier, n_neighbors=3), _by_rows("3 neighbours")),
    "decision-tree": ClassifierKind(
        "decision tree",
        DecisionTreeClassifier,
        (
            *(ModelSize(f"up to {leaves:,} leaves", {"max_leaf_nodes": leaves}) for leaves in (8, 64, 256, 1024, 4096)),
            ModelSize("fully grown"),
        ),
    ),
    "naive-bayes": ClassifierKind("naive Bayes", GaussianNB, _by_rows("Gaussian")),
    # The paper gives neither settings nor results for its MLP.
    "mlp": ClassifierKind(
        "MLP", partial(MLPClassifier, learning_rate_init=0.01, max_iter=60), _by_rows("100 hidden units")
    ),
}
