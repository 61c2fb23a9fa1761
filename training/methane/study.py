"""The paper's full study: six classifiers on three feature sets, and its parameter search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from firmware_bridge.frames import Floats
from training.methane.classifiers import CLASSIFIERS, Classifier, Size
from training.methane.features import ENVIRONMENT, FEATURE_SETS
from training.methane.scoring import Outcome, RandomSplit, outcome_on, outcome_on_unseen_periods
from training.methane.survey import Indices, Survey
from training.progress import track

BOOSTING_DEPTHS = range(2, 13, 2)
BOOSTING_ROUNDS = range(50, 401, 50)
_NEIGHBOURS = range(2, 31)
_FOREST_TREES = range(10, 101, 10)
_CRITERIA = ("gini", "entropy")

_Trials = Iterator[tuple[Size, Floats]]
"""Each setting, with its probabilities for the validation rows."""


@dataclass(frozen=True)
class Comparison:
    feature_set: str
    classifier: Classifier
    on_random_split: Outcome
    on_unseen_periods: Outcome


@dataclass(frozen=True)
class Search:
    classifier: Classifier
    validation_accuracy: list[tuple[Size, float]]
    best: Size
    on_random_split: Outcome


@dataclass(frozen=True)
class Study:
    comparisons: list[Comparison]
    searches: dict[str, Search]


def run_study(survey: Survey, seed: int) -> Study:
    split = RandomSplit.of(survey.labels, seed)
    feature_sets = [name for name in FEATURE_SETS if name != ENVIRONMENT or survey.values.shape[1] > 1]
    comparisons = []
    for feature_set, classifier in track(list(product(feature_sets, CLASSIFIERS.values())), "Comparing classifiers"):
        fit = partial(classifier.fit, classifier.paper_size, seed=seed, fit_features=FEATURE_SETS[feature_set])
        at_random = outcome_on(fit(survey.values[split.training], survey.labels[split.training]), survey, split.test)
        comparisons.append(Comparison(feature_set, classifier, at_random, outcome_on_unseen_periods(fit, survey)))
    searches = {name: _search(name, survey, split, seed) for name in track(_GRIDS, "Searching parameters")}
    return Study(comparisons, searches)


def _search(name: str, survey: Survey, split: RandomSplit, seed: int) -> Search:
    classifier = CLASSIFIERS[name]
    tuning = survey.values[split.tuning], survey.labels[split.tuning]
    accuracies = [
        (size, float(np.mean(probabilities.argmax(axis=1) == survey.labels[split.validation])))
        for size, probabilities in _GRIDS[name](classifier, *tuning, survey.values[split.validation], seed)
    ]
    best, _ = max(accuracies, key=lambda trial: trial[1])
    fitted = classifier.fit(best, survey.values[split.training], survey.labels[split.training], seed)
    return Search(classifier, accuracies, best, outcome_on(fitted, survey, split.test))


def _boosting_grid(classifier: Classifier, values: Floats, labels: Indices, validation: Floats, seed: int) -> _Trials:
    """A shorter run is the start of a longer one, so each depth is fitted once."""

    def size(rounds: int, depth: int) -> Size:
        parameters = {**classifier.paper_size.parameters, "n_estimators": rounds, "max_depth": depth}
        return Size(f"{rounds} rounds of depth {depth}", parameters)

    for depth in BOOSTING_DEPTHS:
        longest = classifier.fit(size(max(BOOSTING_ROUNDS), depth), values, labels, seed)
        for rounds in BOOSTING_ROUNDS:
            yield size(rounds, depth), longest.probabilities(validation, iteration_range=(0, rounds))


def _forest_grid(classifier: Classifier, values: Floats, labels: Indices, validation: Floats, seed: int) -> _Trials:
    """A smaller forest is the first trees of a larger one with the same seed."""

    def size(trees: int, criterion: str) -> Size:
        return Size(f"{trees} trees, {criterion}", {"n_estimators": trees, "criterion": criterion})

    for criterion in _CRITERIA:
        largest = classifier.fit(size(max(_FOREST_TREES), criterion), values, labels, seed)
        features = largest.features(validation)
        votes = np.cumsum([tree.predict_proba(features) for tree in largest.estimator.estimators_], axis=0)
        for trees in _FOREST_TREES:
            yield size(trees, criterion), votes[trees - 1] / trees


def _plain_grid(
    sizes: list[Size], classifier: Classifier, values: Floats, labels: Indices, validation: Floats, seed: int
) -> _Trials:
    for size in sizes:
        yield size, classifier.fit(size, values, labels, seed).probabilities(validation)


_GRIDS: dict[str, Callable[[Classifier, Floats, Indices, Floats, int], _Trials]] = {
    "xgboost": _boosting_grid,
    "random-forest": _forest_grid,
    "knn": partial(_plain_grid, [Size(f"{count} neighbours", {"n_neighbors": count}) for count in _NEIGHBOURS]),
    "decision-tree": partial(_plain_grid, [Size(criterion, {"criterion": criterion}) for criterion in _CRITERIA]),
}
