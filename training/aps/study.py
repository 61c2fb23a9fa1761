"""Training by a recipe, and measuring recipes on rows that they did not see."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edge.monitors.aps import Costs, Library, RecipeName
from edge.system.progress import track
from firmware_bridge.frames import Floats
from training.aps import paper_recipe
from training.aps.classifier import FlagClassifier, max_missing
from training.aps.cost_recipe import fit_cost_recipe
from training.aps.costs import FlaggedRows, cheapest_threshold
from training.aps.folds import Flags, Trucks, split_into_folds, trucks_of
from training.threads import thread_pool

DEFAULT_GRID_POINTS = 6
LIBRARY_NAMES = {"lightgbm": "LightGBM", "xgboost": "XGBoost", "scikit-learn": "scikit-learn", "onnx": "ONNX"}
_FALSE_ALARM_COPIES = (2, 8, 32, 128)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    name: RecipeName = "cost"
    library: Library = "lightgbm"
    grid_points: int = 0
    """How many of the paper's settings to search. With none, it takes those that the paper chose."""

    def __str__(self) -> str:
        search = f", best of {self.grid_points} settings" if self.grid_points else ""
        return f"{self.name} recipe, {LIBRARY_NAMES[self.library]}{search}"

    def fit(self, values: Floats, faulty: Flags, seed: int, trucks: Trucks = None) -> FlagClassifier:
        if self.name == "paper":
            return paper_recipe.fit_paper_recipe(values, faulty, self.library, seed, self.grid_points, trucks)
        return fit_cost_recipe(values, faulty, self.library, seed)


@dataclass(frozen=True)
class Trained:
    recipe: Recipe
    classifier: FlagClassifier
    threshold: float
    max_missing: int
    unseen: FlaggedRows
    """Each row's flag, by trees and a threshold that were fitted to the other folds."""


@dataclass(frozen=True)
class RecipeComparison:
    """Recipes on the same folds, with every choice made again inside each."""

    nested: dict[Recipe, FlaggedRows]
    paper_at_cheapest_threshold: FlaggedRows
    paper_as_published: FlaggedRows


PAPER = Recipe("paper")
_FoldScorer = Callable[[Flags], tuple[Floats, float]]
"""A scorer takes the mask of training rows, and gives the other rows' probabilities and their threshold."""


@dataclass(frozen=True)
class Study:
    values: Floats
    faulty: Flags
    costs: Costs
    seed: int
    trucks: Trucks = None
    false_alarms: Floats | None = None
    """These rows come from the clips of false alarms. Every fit learns from them, and no fold is tested on them."""

    def train(self, recipe: Recipe) -> Trained:
        """False alarms are repeated, more often each round until none is flagged, to outweigh a miss's cost."""
        if self.false_alarms is None or not len(self.false_alarms):
            return self._train(recipe)
        for copies in _FALSE_ALARM_COPIES:
            trained = replace(self, false_alarms=self.false_alarms.repeat(copies, axis=0))._train(recipe)
            if (trained.classifier.probability(self.false_alarms) < trained.threshold).all():
                return trained
        log.warning("Some false alarms look so like real faults that they are still flagged. `compare` names them.")
        return trained

    def _train(self, recipe: Recipe) -> Trained:
        if recipe.name == "paper":
            unseen, threshold = self.nested(recipe), paper_recipe.THRESHOLD
        else:
            # This outcome's own flags are not used, so the folds need no thresholds of their own.
            scored = self._each_fold(lambda seen: (self._predict_unseen(recipe, seen), 1), "Cross-validating")
            unseen = self._at_cheapest_thresholds(scored.probability)
            threshold = cheapest_threshold(self.faulty, scored.probability, self.costs)
        classifier = self._fit(recipe, np.full(len(self.faulty), True))
        return Trained(recipe, classifier, threshold, max_missing(self.values[:, classifier.columns]), unseen)

    def nested(self, recipe: Recipe) -> FlaggedRows:
        """Cross-validate a whole training run, so that each fold chooses its own counters, settings and threshold."""

        def score_fold(seen: Flags) -> tuple[Floats, float]:
            inner = replace(
                self, values=self.values[seen], faulty=self.faulty[seen], trucks=trucks_of(self.trucks, seen)
            )
            threshold = paper_recipe.THRESHOLD if recipe.name == "paper" else inner._choose_threshold(recipe)
            return self._predict_unseen(recipe, seen), threshold

        return self._each_fold(score_fold, f"Cross-validating the {recipe}")

    def compare(self, grid_points: int, trained: Trained | None = None) -> RecipeComparison:
        """Measure both recipes with both libraries, and the paper's search. What `trained` measured is not rerun."""
        known = {trained.recipe: trained.unseen} if trained and trained.recipe.name == "paper" else {}
        recipes = PAPER, Recipe("paper", "xgboost"), Recipe("paper", grid_points=grid_points)
        nested = {
            recipe: known.get(recipe) or self.nested(recipe)
            for recipe in (*recipes, Recipe("cost"), Recipe("cost", "xgboost"))
        }
        as_published = paper_recipe.resampled_before_splitting(self.values, self.faulty, self.seed)
        return RecipeComparison(nested, self._at_cheapest_thresholds(nested[PAPER].probability), as_published)

    def _folds(self) -> list[Flags]:
        return split_into_folds(self.faulty, self.trucks, self.seed)

    def _predict_unseen(self, recipe: Recipe, seen: Flags) -> Floats:
        return self._fit(recipe, seen).probability(self.values[~seen])

    def _fit(self, recipe: Recipe, seen: Flags) -> FlagClassifier:
        values, faulty, trucks = self.values[seen], self.faulty[seen], trucks_of(self.trucks, seen)
        if self.false_alarms is not None:
            more = 0, len(self.false_alarms)
            values, faulty = np.vstack([values, self.false_alarms]), np.pad(faulty, more)
            trucks = None if trucks is None else np.pad(trucks, more, constant_values=len(self.faulty))
        return recipe.fit(values, faulty, self.seed, trucks)

    def _choose_threshold(self, recipe: Recipe) -> float:
        probability = np.empty(len(self.faulty))
        for seen in self._folds():
            probability[~seen] = self._predict_unseen(recipe, seen)
        return cheapest_threshold(self.faulty, probability, self.costs)

    def _at_cheapest_thresholds(self, probability: Floats) -> FlaggedRows:
        """Cut each fold's out-of-fold probabilities at the threshold that is cheapest for the other folds."""
        thresholds = np.empty(len(probability))
        for seen in self._folds():
            thresholds[~seen] = cheapest_threshold(self.faulty[seen], probability[seen], self.costs)
        return FlaggedRows(self.faulty, probability, probability >= thresholds, self.trucks)

    def _each_fold(self, score_fold: _FoldScorer, description: str) -> FlaggedRows:
        """Folds run side by side and each fit on one thread, so that the machine never changes the model."""
        probability, thresholds = np.empty((2, len(self.faulty)))
        folds = self._folds()
        with thread_pool() as pool:
            for seen, scored in zip(folds, track(pool.imap(score_fold, folds), description, len(folds)), strict=True):
                probability[~seen], thresholds[~seen] = scored
        return FlaggedRows(self.faulty, probability, probability >= thresholds, self.trucks)
