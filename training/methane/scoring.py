"""The two ways to hold rows out, and the paper's four measures."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import f1_score, roc_auc_score

from edge.monitors.methane.verdict import FOE_LEVELS
from firmware_bridge.frames import Floats
from training.intervals import Estimate, ratio_of_sums, share
from training.methane.classifiers import FittedClassifier
from training.methane.survey import Indices, LabelledSurvey
from training.threads import thread_pool

TRAINING_SHARE = 0.7
_SHARE_FITTED_WHEN_TUNING = 0.8
UNSEEN_FOLDS = 3

Fit = Callable[[Floats, Indices], FittedClassifier]


@dataclass(frozen=True)
class RandomSplit:
    """The paper's 70/30 split. Sizes and parameters are chosen within the 70, never on the 30."""

    training: Indices
    test: Indices
    tuning: Indices
    validation: Indices

    @classmethod
    def of(cls, labels: Indices, seed: int) -> "RandomSplit":
        shuffled = np.random.default_rng(seed).permutation(len(labels))

        def parted(rows: Indices, first_share: float) -> tuple[Indices, Indices]:
            """Split the rows so that the first part has its share of each class, and at least one row of each."""
            first = np.zeros(len(rows), bool)
            for level in np.unique(labels):
                members = np.flatnonzero(labels[rows] == level)
                first[members[: math.ceil(first_share * len(members))]] = True
            return rows[first], rows[~first]

        training, test = parted(shuffled, TRAINING_SHARE)
        return cls(training, test, *parted(training, _SHARE_FITTED_WHEN_TUNING))


@dataclass(frozen=True)
class Predictions:
    """Class probabilities for rows that the model did not see."""

    labels: Indices
    probabilities: Floats
    periods: Indices | None = None
    """If whole days or stretches were held out, this names each row's, so that intervals resample them whole."""

    @property
    def predicted(self) -> Indices:
        return np.asarray(self.probabilities.argmax(axis=1))

    @property
    def accuracy(self) -> Estimate:
        right = self.predicted == self.labels
        if self.periods is None:
            return share(int(right.sum()), len(right))
        return ratio_of_sums(right, np.ones(len(right)), self.periods)

    @property
    def majority_share(self) -> float:
        """The accuracy of always giving the commonest class."""
        return float(np.bincount(self.labels).max() / len(self.labels))

    @property
    def rankable_classes(self) -> list[int]:
        """The classes that have both members and non-members among these rows, as an ROC curve needs."""
        present: list[int] = np.unique(self.labels).tolist()
        return present if len(present) > 1 else []

    def measures(self) -> list[str]:
        """The cells under `MEASURES`."""
        f1 = f1_score(self.labels, self.predicted, average="weighted")
        mse = np.square(self.predicted - self.labels).mean()
        areas = [roc_auc_score(self.labels == level, self.probabilities[:, level]) for level in self.rankable_classes]
        return [f"{self.accuracy:.1%}", f"{f1:.3f}", f"{mse:.3f}", f"{np.mean(areas):.3f}" if areas else "n/a"]


MEASURES = ("Accuracy", "F1", "MSE", "AUC")


def outcome_on(fitted: FittedClassifier, survey: LabelledSurvey, rows: Indices) -> Predictions:
    return Predictions(survey.labels[rows], fitted.probabilities(survey.values[rows]))


def outcome_on_unseen_periods(fit: Fit, survey: LabelledSurvey) -> Predictions:
    """Deal whole days into folds, and predict each fold by a model, factors and all, that is fitted on the others."""
    probabilities = np.zeros((len(survey.labels), len(FOE_LEVELS)))
    folds = survey.periods % UNSEEN_FOLDS

    def predict(test: NDArray[np.bool_]) -> None:
        probabilities[test] = fit(survey.values[~test], survey.labels[~test]).probabilities(survey.values[test])

    with thread_pool() as pool:  # Each fit is on one thread, so the machine never changes the figures.
        pool.map(predict, [folds == fold for fold in np.unique(folds)])
    return Predictions(survey.labels, probabilities, survey.periods)
