"""The paper's full study: six classifiers on three feature sets, and its parameter search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from edge.system.progress import track
from firmware_bridge.frames import Floats
from training.methane.classifiers import CLASSIFIERS, ClassifierKind, FittedClassifier, ModelSize
from training.methane.features import ENVIRONMENT, FEATURE_SETS
from training.methane.scoring import Predictions, RandomSplit, outcome_on, outcome_on_unseen_periods
from training.methane.survey import Indices, LabelledSurvey

BOOSTING_DEPTHS = range(2, 13, 2)
BOOSTING_ROUNDS = range(50, 401, 50)
_NEIGHBOURS = range(2, 31)
_FOREST_TREES = range(10, 101, 10)
_CRITERIA = ("gini", "entropy")

_Trials = Iterator[tuple[ModelSize, Floats]]
"""Each setting, with its probabilities for the validation rows."""
_FitSize = Callable[[ModelSize], FittedClassifier]


@dataclass(frozen=True)
class ClassifierResult:
    feature_set: str
    classifier: ClassifierKind
    on_random_split: Predictions
    on_unseen_periods: Predictions


@dataclass(frozen=True)
class GridSearch:
    classifier: ClassifierKind
    validation_accuracy: list[tuple[ModelSize, float]]
    best: ModelSize
    on_random_split: Predictions


@dataclass(frozen=True)
class PaperStudy:
    comparisons: list[ClassifierResult]
    searches: dict[str, GridSearch]


def run_study(survey: LabelledSurvey, seed: int) -> PaperStudy:
    split = RandomSplit.of(survey.labels, seed)
    feature_sets = [name for name in FEATURE_SETS if name != ENVIRONMENT or survey.values.shape[1] > 1]
    comparisons = []
    pairs = list(product(feature_sets, CLASSIFIERS.values()))
    for feature_set, classifier in track(pairs, "Comparing classifiers", len(pairs)):
        fit = partial(classifier.fit, classifier.paper_size, seed=seed, fit_features=FEATURE_SETS[feature_set])
        at_random = outcome_on(fit(survey.values[split.training], survey.labels[split.training]), survey, split.test)
        comparisons.append(ClassifierResult(feature_set, classifier, at_random, outcome_on_unseen_periods(fit, survey)))
    searches = {name: _search(name, survey, split, seed) for name in track(_GRIDS, "Searching parameters", len(_GRIDS))}
    return PaperStudy(comparisons, searches)


def _search(name: str, survey: LabelledSurvey, split: RandomSplit, seed: int) -> GridSearch:
    classifier = CLASSIFIERS[name]

    def fit(size: ModelSize, rows: Indices = split.tuning) -> FittedClassifier:
        return classifier.fit(size, survey.values[rows], survey.labels[rows], seed)

    accuracies = [
        (size, float(np.mean(probabilities.argmax(axis=1) == survey.labels[split.validation])))
        for size, probabilities in _GRIDS[name](fit, survey.values[split.validation])
    ]
    best, _ = max(accuracies, key=lambda trial: trial[1])
    return GridSearch(classifier, accuracies, best, outcome_on(fit(best, split.training), survey, split.test))


def _boosting_grid(fit: _FitSize, validation: Floats) -> _Trials:
    """A shorter run is the start of a longer one, so each depth is fitted once."""

    def size(rounds: int, depth: int) -> ModelSize:
        parameters = {**CLASSIFIERS["xgboost"].paper_size.parameters, "n_estimators": rounds, "max_depth": depth}
        return ModelSize(f"{rounds} rounds of depth {depth}", parameters)

    for depth in BOOSTING_DEPTHS:
        longest = fit(size(max(BOOSTING_ROUNDS), depth))
        for rounds in BOOSTING_ROUNDS:
            yield size(rounds, depth), longest.probabilities(validation, iteration_range=(0, rounds))


def _forest_grid(fit: _FitSize, validation: Floats) -> _Trials:
    """A smaller forest is the first trees of a larger one with the same seed."""

    def size(trees: int, criterion: str) -> ModelSize:
        return ModelSize(f"{trees} trees, {criterion}", {"n_estimators": trees, "criterion": criterion})

    for criterion in _CRITERIA:
        largest = fit(size(max(_FOREST_TREES), criterion))
        features = largest.features(validation)
        votes = np.cumsum([tree.predict_proba(features) for tree in largest.estimator.estimators_], axis=0)
        for trees in _FOREST_TREES:
            yield size(trees, criterion), votes[trees - 1] / trees


def _plain_grid(sizes: list[ModelSize], fit: _FitSize, validation: Floats) -> _Trials:
    for size in sizes:
        yield size, fit(size).probabilities(validation)


_GRIDS: dict[str, Callable[[_FitSize, Floats], _Trials]] = {
    "xgboost": _boosting_grid,
    "random-forest": _forest_grid,
    "knn": partial(_plain_grid, [ModelSize(f"{count} neighbours", {"n_neighbors": count}) for count in _NEIGHBOURS]),
    "decision-tree": partial(_plain_grid, [ModelSize(criterion, {"criterion": criterion}) for criterion in _CRITERIA]),
}
