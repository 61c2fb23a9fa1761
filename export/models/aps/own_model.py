"""Making an air-pressure fault flag of a classifier that was trained elsewhere."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from edge.monitors.aps import DRIVERS_GRAPH, PROBABILITY_GRAPH, ApsSpec, Costs
from edge.recordings.vehicles import label_key
from export.graphs.builder import ROWS, GraphBuilder
from export.graphs.classifiers.classifier import OwnClassifier, UnusableModelError, are_probabilities
from export.graphs.proof import ProvenGraph, each_column_blanked, prove
from export.graphs.trees.libraries import is_boosted, raw_margins, read_forest
from export.models.aps.graph import REAL_ROWS_PROVED, TOLERANCE, forest_cases, forest_graphs
from export.models.folder import ConvertedModel
from export.models.train import write_model
from firmware_bridge.channels import channel_of, conversion, find_columns
from firmware_bridge.frames import Channel, Floats
from training.aps.classifier import max_missing
from training.aps.costs import cheapest_threshold
from training.aps.evaluate import flag_examples
from training.aps.examples import EXCLUDED, IDS, TEXT, ColumnRoles, Examples
from training.aps.folds import Flags
from training.aps.report import add_unknown_rows, import_report
from training.aps.study import LIBRARY_NAMES
from training.columns import log_columns
from training.report import ModelReport
from training.rows import in_pieces, subsample

_KNOWN_QUANTILES = 0.1, 0.3, 0.5, 0.7, 0.9, 0.97
_ROWS_BLANKED = 8
_ROWS_AT_ONCE = 4096  # Each library copies the rows that it is given.

log = logging.getLogger(__name__)


def import_classifier(
    classifier: OwnClassifier, examples: Examples, output: Path, *, name: str, costs: Costs, roles: ColumnRoles
) -> tuple[ApsSpec, ModelReport]:
    """Set the classifier's threshold, prove its graphs, and write the model folder. Raises RoadwatchError."""
    channels, counters = _counters_for(classifier, examples)
    model = _GapSafeClassifier(classifier, counters)
    by_class = np.nan_to_num(model.predict(counters))
    fault_class = _fault_class(classifier, by_class, examples, roles["positive"])
    graphs = _boosted_graphs(model, counters, fault_class) or _probability_graph(model, counters, fault_class)
    spec = ApsSpec(
        name=name,
        channels=channels,
        recipe="imported",
        library=classifier.library,
        threshold=cheapest_threshold(examples.faulty, by_class[:, fault_class].clip(0, 1), costs),
        max_missing=max_missing(counters),
        costs=costs,
        label=roles["label"],
        positive=roles["positive"],
    )
    outcome, unknown = flag_examples(ConvertedModel.of(spec, graphs, {}).load(), examples)
    report = import_report(f"imported from {LIBRARY_NAMES[spec.library]}", examples, outcome, spec)
    add_unknown_rows(report, unknown)
    if DRIVERS_GRAPH not in graphs:
        report.key_figures.append(
            "Its flags name no counters. Only two-class boosted trees of a modest size give those."
        )
    write_model(output, spec, graphs, report, examples.table, {"imported_from": spec.library})
    return spec, report


def _counters_for(classifier: OwnClassifier, examples: Examples) -> tuple[tuple[Channel, ...], Floats]:
    """Return the table's columns in the model's order, converted to any units that the model's names state."""
    table, wanted = examples.table, list(map(channel_of, classifier.column_names))
    columns = _columns_by_name(wanted, table.channels) if wanted else _columns_by_position(classifier.width, examples)
    found = [table.channels[column] for column in columns]
    units = [named.unit or channel.unit for named, channel in zip(wanted or found, found, strict=True)]
    scale, offset = np.array(list(map(conversion, found, units))).T
    unread = [channel for channel in table.channels if channel not in found]
    log_columns(found, {channel: examples.left_out.get(channel, "not read by the model") for channel in unread})
    channels = tuple(Channel(channel.name, unit) for channel, unit in zip(found, units, strict=True))
    if channels == table.channels:
        return channels, table.values
    counters = table.values[:, columns]  # Indexing made a copy, so converting it in place saves two more copies.
    counters *= scale
    counters += offset
    return channels, counters


def _columns_by_name(wanted: Sequence[Channel], channels: Sequence[Channel]) -> list[int]:
    columns = find_columns(wanted, channels)
    if absent := [channel.name for channel, column in zip(wanted, columns, strict=True) if column is None]:
        raise UnusableModelError(
            f"The table lacks {len(absent)} of the {len(wanted)} columns that the model names, such as {absent[0]!r}."
        )
    return [column for column in columns if column is not None]


def _columns_by_position(width: int, examples: Examples) -> list[int]:
    """Take all columns, or drop the ids, the text or both. Exactly one of these ways must give the model's width."""
    reasons = [examples.left_out.get(channel) for channel in examples.table.channels]
    ways = {
        tuple(column for column, reason in enumerate(reasons) if reason not in (EXCLUDED, *dropped))
        for dropped in ((), (IDS,), (TEXT,), (IDS, TEXT))
    }
    if len(fitting := [way for way in ways if len(way) == width]) != 1:
        raise UnusableModelError(
            f"The model reads {width} columns and does not name them, and the table has {max(map(len, ways))} beside "
            "the label and any time. Give it the model's columns in the model's order, and name others in --exclude."
        )
    return list(fitting[0])


class _GapSafeClassifier:
    """The classifier, with NaN for an answer wherever a column that it needs is missing."""

    def __init__(self, classifier: OwnClassifier, counters: Floats) -> None:
        """Raises UnusableModelError unless the classifier gives probabilities for most of the table's rows."""
        self.classifier = classifier
        present = (column[np.isfinite(column)] for column in counters.T)
        quantiles = [
            np.quantile(column if len(column) else [0], _KNOWN_QUANTILES, method="lower") for column in present
        ]
        self.made_up_rows = np.array(quantiles, np.float64).T
        """These rows are quantiles of each column. They ship with the graph, so they must not be any truck's own."""
        try:
            answers = classifier.predict(self.made_up_rows)
        except (TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise UnusableModelError(
                f"The model fails on rows of numbers, as a gateway gives them: {reason}"
            ) from error
        if not are_probabilities(answers):
            raise UnusableModelError(
                "The model gives scores that are not probabilities. Train a classifier that has them: LightGBM with "
                "`binary`, XGBoost with `binary:logistic`, or in scikit-learn one with `predict_proba`."
            )
        self._classes = answers.shape[1]
        self.needed = classifier.needed_columns(self.made_up_rows[0])
        if self._has_needed_columns(counters).mean() < 0.5:
            raise UnusableModelError(
                "The model has no answer where a value is missing, and most of the table's rows have a gap. "
                "Put the imputer inside the model, so that the gateway fills gaps as training did."
            )

    def predict(self, rows: Floats) -> Floats:
        answers = np.full((len(rows), self._classes), np.nan)
        for piece in in_pieces(np.flatnonzero(self._has_needed_columns(rows)), _ROWS_AT_ONCE):
            answers[piece] = self.classifier.predict(rows[piece])
        return answers

    def _has_needed_columns(self, rows: Floats) -> Flags:
        return np.asarray(~np.isnan(rows)[:, self.needed].any(axis=1))


def _fault_class(classifier: OwnClassifier, by_class: Floats, examples: Examples, positive: str) -> int:
    """The class with the fault's label, or else class 1 of two.

    A label that sorts first may have been encoded as 0. Then, as with more classes, the table's rows decide.
    """
    names = list(map(label_key, classifier.class_names))
    if set(examples.label_counts) <= set(names):
        return names.index(label_key(positive))
    sorts_first = examples.faulty[examples.table.labels.argmin()]
    if by_class.shape[1] == 2 and not sorts_first:
        return 1
    index = int(np.argmax([roc_auc_score(examples.faulty, probability) for probability in by_class.T]))
    name = classifier.class_names[index] if names else index
    log.info(f"The model's class {name} is taken for {positive!r}, since it ranks the table's faults highest.")
    return index


def _boosted_graphs(model: _GapSafeClassifier, counters: Floats, fault_class: int) -> dict[str, ProvenGraph] | None:
    """Two-class boosted trees get the graphs that `train` writes, which also name the counters behind a flag."""
    trees = model.classifier.trees
    if not is_boosted(trees) or len((forest := read_forest(trees, np.float64)).intercept) > 1:
        return None
    sign, real = 1.0 if fault_class else -1.0, subsample(counters, REAL_ROWS_PROVED)
    if not np.allclose(expit(raw_margins(trees, real)[:, 0]), model.predict(real)[:, 1], atol=TOLERANCE):
        raise UnusableModelError(
            "The trees' sum is not the log-odds of their probability. Train LightGBM with `binary` and its usual "
            "sigmoid, or XGBoost with `binary:logistic` and NaN for missing."
        )
    return forest_graphs(forest.mixed(np.array([sign])), lambda rows: sign * raw_margins(trees, rows), counters)


def _probability_graph(model: _GapSafeClassifier, counters: Floats, fault_class: int) -> dict[str, ProvenGraph]:
    """Prove one graph of probabilities on real rows, on blanked columns, and on a bare forest's edge cases."""
    builder, width = GraphBuilder(PROBABILITY_GRAPH), counters.shape[1]
    rows = builder.input("counters", np.float64, [ROWS, width])
    probability = model.classifier.add_to(builder, rows, fault_class)
    if model.needed:  # The product is 0, unless a needed column is NaN, which then makes the answer NaN.
        needed = builder.op("Gather", rows, model.needed, axis=1)
        probability = builder.op("Add", probability, builder.op("MatMul", needed, np.zeros((len(model.needed), 1))))
    builder.output(probability, np.float64, [ROWS, 1])

    real = subsample(counters, REAL_ROWS_PROVED)
    ordinary = np.vstack([model.made_up_rows, real[:_ROWS_BLANKED]])
    trees = model.classifier.trees
    cases = [real] if trees is None else forest_cases(read_forest(trees, np.float64), real)
    proven = prove(
        builder.model(),
        lambda block: model.predict(block)[:, [fault_class]],
        cases=chain(cases, (each_column_blanked(row[None]) for row in ordinary)),
        known_rows=np.vstack([model.made_up_rows, np.full(width, np.nan)]),
        tolerance=TOLERANCE,
    )
    return {PROBABILITY_GRAPH: proven}
