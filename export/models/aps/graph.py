"""The air-pressure flag's two graphs: one that scores every row, and one that explains a flagged row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from edge.monitors.aps import DRIVERS_GRAPH, FLAG_GRAPH, NO_DRIVER
from edge.scoring.runtime import Array
from export.graphs.builder import ROWS, GraphBuilder
from export.graphs.proof import ProvenGraph, Reference, prove
from export.graphs.trees.cases import edge_cases
from export.graphs.trees.contributions import Contributions
from export.graphs.trees.forest import Forest
from export.graphs.trees.libraries import raw_margins, read_forest
from export.graphs.trees.node import add_forest
from firmware_bridge.frames import Floats
from training.aps.classifier import FlagClassifier, tree_inputs
from training.rows import subsample

_DRIVERS = 3
TOLERANCE = 1e-4
REAL_ROWS_PROVED = 10_000
_KNOWN_ROWS = 8
_MOST_EXPLAINED_CELLS = 1_500_000
"""The drivers graph holds two bytes for each leaf and counter, and writing it takes a cell for each leaf and tree."""


def convert_aps(classifier: FlagClassifier, table_values: Floats) -> dict[str, ProvenGraph]:
    """A trained classifier's graphs. Raises ProofError."""
    forest = read_forest(classifier.estimator)

    def log_odds(counters: Floats) -> Floats:
        return raw_margins(classifier.estimator, tree_inputs(counters, fill_missing=classifier.fills_missing))

    forest = _reading_missing_as_zero(forest) if classifier.fills_missing else forest
    return forest_graphs(forest, log_odds, table_values[:, classifier.columns])


def forest_graphs(forest: Forest, log_odds: Reference, counters: Floats) -> dict[str, ProvenGraph]:
    """The graphs by name, proved on rows of the table and on the trees' edge cases. Raises ProofError.

    A forest whose explanations would not fit a gateway gets the flag alone.
    """
    width, real = counters.shape[1], subsample(counters, REAL_ROWS_PROVED)
    known = _made_up_rows(forest, width)

    def proven(graph: onnx.ModelProto, reference: Reference, tolerance: float) -> ProvenGraph:
        return prove(graph, reference, cases=forest_cases(forest, real), known_rows=known, tolerance=tolerance)

    graphs = {FLAG_GRAPH: proven(_flag_graph(forest, width), log_odds, TOLERANCE)}
    leaves = sum(len(tree.splits) + 1 for tree in forest.trees)
    if leaves * max(width, len(forest.trees)) > _MOST_EXPLAINED_CELLS:
        return graphs
    contributions = Contributions(forest, width)

    def drivers(rows: Floats) -> Array:
        with np.errstate(over="ignore"):
            credit = contributions.of(rows.astype(forest.precision))
        strongest = np.argsort(-credit, axis=1, kind="stable")[:, :_DRIVERS]
        return np.where(np.take_along_axis(credit, strongest, axis=1) > 0, strongest, NO_DRIVER)

    return graphs | {DRIVERS_GRAPH: proven(_drivers_graph(contributions, width), drivers, 0)}


def forest_cases(forest: Forest, real: Floats) -> Iterator[Floats]:
    """Yield the real rows and then the edge cases, lazily, since a large forest has more than would fit in memory."""
    yield real
    for batch in edge_cases(forest, tree_inputs(real, fill_missing=False)):
        yield batch.astype(np.float64)


def _reading_missing_as_zero(forest: Forest) -> Forest:
    """Send NaN down the branch that 0 takes, which fills the gaps without a further node."""
    return replace(forest, trees=tuple(replace(tree, missing_goes_left=tree.threshold >= 0) for tree in forest.trees))


def _flag_graph(forest: Forest, width: int) -> onnx.ModelProto:
    """The graph is a single node, since on one row each further node would add a tenth to the call's time."""
    builder = GraphBuilder(FLAG_GRAPH)
    counters = builder.input("counters", np.float64, [ROWS, width])
    builder.output(add_forest(builder, counters, forest, np.float64), np.float64, [ROWS, 1])
    return builder.model()


def _drivers_graph(contributions: Contributions, width: int) -> onnx.ModelProto:
    builder = GraphBuilder(DRIVERS_GRAPH)
    counters = builder.input("counters", np.float64, [ROWS, width])
    count = min(_DRIVERS, width)
    credit, columns = builder.op_with_outputs(2, "TopK", contributions.add_to(builder, counters), [count])
    drivers = builder.op("Where", builder.op("Greater", credit, np.float32(0)), columns, NO_DRIVER)
    builder.output(drivers, np.int64, [ROWS, count])
    return builder.model()


def _made_up_rows(forest: Forest, width: int) -> Floats:
    """Make an empty row and rows of the trees' thresholds, which reveal no more of the fleet than the trees do."""
    generator = np.random.default_rng(0)
    rows = np.full((_KNOWN_ROWS, width), np.nan)
    for tree in forest.trees:
        chosen_rows = generator.integers(1, _KNOWN_ROWS, len(tree.splits))
        rows[chosen_rows, tree.column[tree.splits]] = tree.threshold[tree.splits]
    return rows
