"""Choosing the F-OE model to deploy: the smallest within a point of the paper's size that fits the memory budget."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from edge.system.jobs import jobs
from edge.system.progress import track
from firmware_bridge.errors import RoadwatchError
from training.methane.classifiers import ClassifierKind, FittedClassifier, ModelSize
from training.methane.scoring import Predictions, RandomSplit, outcome_on, outcome_on_unseen_periods
from training.methane.survey import LabelledSurvey
from training.threads import thread_pool

ACCURACY_GIVEN_UP = 0.01

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deployed:
    classifier: ClassifierKind
    size: ModelSize
    fitted: FittedClassifier
    """The model is fitted on the random split's training rows alone, so that the test figures are its own."""
    memory_mib: float
    limited_by_memory: bool
    validation_accuracy: dict[str, float]
    """Each size that was tried is listed by its description, smallest first. The paper's size is always among them."""
    on_random_split: Predictions
    on_unseen_periods: Predictions

    @property
    def description(self) -> str:
        return f"{self.classifier.title}, {self.size.description}"

    @property
    def accuracy_given_up(self) -> float:
        """The accuracy that this size loses against the paper's size, on the validation rows."""
        accuracy = self.validation_accuracy
        return max(accuracy[self.classifier.paper_size.description] - accuracy[self.size.description], 0)


def choose_model(
    survey: LabelledSurvey,
    classifier: ClassifierKind,
    seed: int,
    allowance_mib: float,
    memory_mib_of: Callable[[FittedClassifier], float],
) -> Deployed:
    """Fit the smallest good size, or a smaller one if memory is short. Raises RoadwatchError if none fits."""
    split = RandomSplit.of(survey.labels, seed)
    training = survey.values[split.training], survey.labels[split.training]
    wanted, accuracies = _smallest_good_size(survey, split, classifier, seed)

    for size in classifier.sizes[wanted::-1]:
        fitted = classifier.fit(size, *training, seed)
        if (memory_mib := memory_mib_of(fitted)) <= allowance_mib:
            break
    else:
        raise RoadwatchError(
            f"The smallest {classifier.title} model needs about {memory_mib:.1f} MiB, and the memory budget leaves it "
            f"{allowance_mib:.1f}. Raise --memory-budget."
        )

    log.info(f"Testing it on unseen {survey.period_name}...")
    return Deployed(
        classifier,
        size,
        fitted,
        memory_mib,
        limited_by_memory=size is not classifier.sizes[wanted],
        validation_accuracy=accuracies,
        on_random_split=outcome_on(fitted, survey, split.test),
        on_unseen_periods=outcome_on_unseen_periods(partial(classifier.fit, size, seed=seed), survey),
    )


def _smallest_good_size(
    survey: LabelledSurvey, split: RandomSplit, classifier: ClassifierKind, seed: int
) -> tuple[int, dict[str, float]]:
    """Stop at the first size that neither the paper's nor the next beats by a point, as larger ones are slow to try."""
    sizes, tuning = classifier.sizes, (survey.values[split.tuning], survey.labels[split.tuning])

    def validate(size: ModelSize) -> float:
        return outcome_on(classifier.fit(size, *tuning, seed), survey, split.validation).accuracy.value

    accuracies: list[float] = []
    with thread_pool() as pool:  # The paper's size takes as long as all the smaller ones that are tried.
        paper = pool.apply_async(validate, [classifier.paper_size])
        if jobs() == 1:
            paper.wait()
        for size in track(sizes, f"Trying sizes of {classifier.title}", len(sizes)):
            accuracies.append(paper.get() if size is classifier.paper_size else validate(size))
            to_beat = accuracies[-2] + ACCURACY_GIVEN_UP if len(accuracies) > 1 else -1
            if to_beat >= accuracies[-1] and to_beat >= paper.get():
                wanted = len(accuracies) - 2
                break
        else:
            wanted = len(sizes) - 1
        tried = {size.description: accuracy for size, accuracy in zip(sizes, accuracies, strict=False)}
        return wanted, tried | {classifier.paper_size.description: paper.get()}
