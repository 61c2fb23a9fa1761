"""Choosing the F-OE model to deploy: the smallest within a point of the best that fits the memory budget."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from firmware_bridge.errors import RoadwatchError
from training.methane.classifiers import Classifier, Fitted, Size
from training.methane.scoring import Outcome, RandomSplit, outcome_on, outcome_on_unseen_periods
from training.methane.survey import Survey
from training.progress import track

ACCURACY_GIVEN_UP = 0.01

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deployed:
    classifier: Classifier
    size: Size
    fitted: Fitted
    """Fitted on the random split's training rows, so that the figures on its test rows are this very model's."""
    memory_mib: float
    limited_by_memory: bool
    validation_accuracy: dict[str, float]
    """By each size's description."""
    on_random_split: Outcome
    on_unseen_periods: Outcome
    paper_size_on_random_split: Outcome

    @property
    def description(self) -> str:
        return f"{self.classifier.title}, {self.size.description}"


def choose_model(
    survey: Survey, classifier: Classifier, seed: int, allowance_mib: float, memory_mib_of: Callable[[Fitted], float]
) -> Deployed:
    """Raises RoadwatchError if even the smallest size does not fit."""
    split = RandomSplit.of(survey.labels, seed)
    tuning = survey.values[split.tuning], survey.labels[split.tuning]
    training = survey.values[split.training], survey.labels[split.training]
    accuracies = [
        outcome_on(classifier.fit(size, *tuning, seed), survey, split.validation).accuracy.value
        for size in track(classifier.sizes, f"Trying {len(classifier.sizes)} sizes of {classifier.title}")
    ]
    wanted = next(index for index, accuracy in enumerate(accuracies) if accuracy >= max(accuracies) - ACCURACY_GIVEN_UP)

    for size in classifier.sizes[wanted::-1]:
        fitted = classifier.fit(size, *training, seed)
        if (memory_mib := memory_mib_of(fitted)) <= allowance_mib:
            break
    else:
        raise RoadwatchError(
            f"The smallest {classifier.title} model needs about {memory_mib:.1f} MiB, and the memory budget leaves it "
            f"{allowance_mib:.1f}. Raise --memory-budget."
        )

    log.info(f"Testing it on unseen {survey.period_name}, and beside the paper's size...")
    at_paper_size = fitted if size is classifier.paper_size else classifier.fit(classifier.paper_size, *training, seed)
    return Deployed(
        classifier,
        size,
        fitted,
        memory_mib,
        limited_by_memory=size is not classifier.sizes[wanted],
        validation_accuracy=dict(zip((tried.description for tried in classifier.sizes), accuracies, strict=True)),
        on_random_split=outcome_on(fitted, survey, split.test),
        on_unseen_periods=outcome_on_unseen_periods(partial(classifier.fit, size, seed=seed), survey),
        paper_size_on_random_split=outcome_on(at_paper_size, survey, split.test),
    )
