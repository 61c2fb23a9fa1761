"""The whole F-OE pipeline as one graph: factor scores, ordinal encoding and any of the six classifiers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import onnx
from numpy.typing import NDArray
from sklearn.neighbors import KNeighborsClassifier

from edge.monitors.methane.verdict import FOE_LEVELS
from export.graphs.builder import ROWS, GraphBuilder
from export.graphs.proof import ProvenGraph, each_column_blanked, prove
from export.graphs.stock import add_stock
from export.graphs.trees.cases import edge_cases
from export.graphs.trees.forest import Forest, Tree, next_above, next_below
from export.graphs.trees.libraries import is_forest, raw_margins, read_forest
from export.graphs.trees.node import add_forest
from firmware_bridge.frames import Floats
from training.methane.classifiers import FittedClassifier
from training.methane.features import EncodedFactors
from training.rows import subsample

_TOLERANCE = 1e-4  # Trees are summed in float32, in an order that differs between libraries.
_REAL_ROWS_PROVED = 10_000
_SEEN_SCORES_PROVED = 500
_KNOWN_ROWS = 32

# These figures estimate the memory that onnxruntime takes for a graph, with room to spare. An estimate, unlike a
# measurement, picks the same model every time. `export` then measures the bundle.
_BASE_MIB = 1.6
_TREE_BYTES_A_GRAPH_BYTE = 26
_TABLE_BYTES_A_GRAPH_BYTE = 4


def foe_graph(fitted: FittedClassifier) -> onnx.ModelProto:
    """Build the graph from float64 rows to a float32 score for each class. A missing input makes all three NaN."""
    encoding = _encoding_of(fitted)
    builder = GraphBuilder("foe")
    rows = builder.input("rows", np.float64, (ROWS, len(encoding.factors.mean)))
    centred = builder.op("Sub", rows, encoding.factors.mean)
    factor_scores = builder.cast(builder.op("MatMul", centred, encoding.factors.weights), np.float32)
    if is_forest(fitted.estimator):
        scores = add_forest(builder, factor_scores, _forest_on_factor_scores(fitted))
    else:
        scores = builder.cast(
            _add_classifier(builder, _add_encoding(builder, factor_scores, encoding), fitted), np.float32
        )
    zeros = np.zeros((len(encoding.seen), len(FOE_LEVELS)), np.float32)  # These add 0, or NaN for a NaN factor.
    builder.output(builder.op("Gemm", factor_scores, zeros, scores), np.float32, (ROWS, len(FOE_LEVELS)))
    return builder.model()


def estimated_memory_mib(fitted: FittedClassifier) -> float:
    growth = _TREE_BYTES_A_GRAPH_BYTE if is_forest(fitted.estimator) else _TABLE_BYTES_A_GRAPH_BYTE
    return _BASE_MIB + growth * int(foe_graph(fitted).ByteSize()) / 2**20


def prove_foe_graph(fitted: FittedClassifier, real_rows: Floats) -> ProvenGraph:
    """Build the graph and prove it against the trained classifier. Raises ProofError."""
    encoding = _encoding_of(fitted)
    made_up = encoding.factors.rows_with_scores(np.random.default_rng(0).normal(size=(_KNOWN_ROWS, len(encoding.seen))))
    made_up[-1, -1] = np.nan
    real_rows = subsample(real_rows, _REAL_ROWS_PROVED)
    return prove(
        foe_graph(fitted),
        lambda rows: _trained_scores(fitted, rows),
        cases=(real_rows, *_edge_rows(fitted, real_rows)),
        known_rows=made_up,
        tolerance=_TOLERANCE,
    )


def _encoding_of(fitted: FittedClassifier) -> EncodedFactors:
    return cast("EncodedFactors", fitted.features)


def _trained_scores(fitted: FittedClassifier, rows: Floats) -> NDArray[np.float32]:
    """Return the library's own answers. They use the explicit encoding, which the graph folds into its trees."""
    features = fitted.features(rows)
    if is_forest(fitted.estimator):
        scores = raw_margins(fitted.estimator, features.astype(np.float32))
    else:
        scores = fitted.estimator.predict_proba(features)
    complete = np.isfinite(_encoding_of(fitted).factors.scores(rows)).all(axis=1, keepdims=True)
    return np.where(complete, scores, np.nan).astype(np.float32)


def _edge_rows(fitted: FittedClassifier, real_rows: Floats) -> Iterator[Floats]:
    """Yield rows at and beside the splits and the seen scores, far beyond those, and with each input blanked."""
    encoding = _encoding_of(fitted)
    factors = encoding.factors
    if is_forest(fitted.estimator):
        yield from map(
            factors.rows_with_scores, edge_cases(_forest_on_factor_scores(fitted), factors.scores(real_rows))
        )
    seen = np.column_stack([row[np.linspace(0, len(row) - 1, _SEEN_SCORES_PROVED, dtype=int)] for row in encoding.seen])
    yield from map(factors.rows_with_scores, (next_below(seen), seen, next_above(seen), seen * 1000))
    yield each_column_blanked(real_rows[:1])


def _forest_on_factor_scores(fitted: FittedClassifier) -> Forest:
    """The trees, with the ordinal encoding folded into their thresholds, where it costs nothing.

    A score's code is at most k exactly when the score is at most the k-th seen, counting from 0.
    """
    encoding = _encoding_of(fitted)
    largest = np.finfo(np.float32).max
    by_code = [
        encoding.scaled(index, np.arange(len(seen) + 1)).astype(np.float32) for index, seen in enumerate(encoding.seen)
    ]
    cuts = [np.array([-largest, *seen, largest], np.float32) for seen in encoding.seen]

    def folded(tree: Tree) -> Tree:
        threshold = tree.threshold.copy()
        for factor, features in enumerate(by_code):
            splits = tree.splits[tree.column[tree.splits] == factor]
            threshold[splits] = cuts[factor][features.searchsorted(tree.threshold[splits], side="right")]
        return replace(tree, threshold=threshold)

    forest = read_forest(fitted.estimator)
    return replace(forest, trees=tuple(map(folded, forest.trees)))


def _add_encoding(builder: GraphBuilder, factor_scores: str, encoding: EncodedFactors) -> str:
    """Find each score's rank among those seen by binary search, then take its standardised logarithm."""
    halvings = max(map(len, encoding.seen)).bit_length()
    seen = np.full((len(encoding.seen), 2**halvings), np.inf, np.float32)
    for row, scores in zip(seen, encoding.seen, strict=True):
        row[: len(scores)] = scores
    table = builder.constant(seen.ravel())
    before_first = np.arange(len(seen)) * seen.shape[1] - 1
    last_under = builder.constant(before_first)
    for step in 2 ** np.arange(halvings)[::-1]:
        probe = builder.op("Add", last_under, step)
        is_under = builder.op("Less", builder.op("Gather", table, probe), factor_scores)
        last_under = builder.op("Where", is_under, probe, last_under)
    code_plus_one = builder.cast(builder.op("Sub", last_under, before_first - 1), np.float64)
    scaled = builder.op("Div", builder.op("Log", code_plus_one), math.log(10) * encoding.log_sd)
    return builder.op("Sub", scaled, encoding.log_mean / encoding.log_sd)


def _add_classifier(builder: GraphBuilder, features: str, fitted: FittedClassifier) -> str:
    """KNN is written by hand: skl2onnx's graph is a hundred times slower on a frame, or holds a block's distances."""
    model = fitted.estimator
    if not isinstance(model, KNeighborsClassifier):
        return add_stock(builder, features, model)
    known, labels = fitted.features(fitted.values), fitted.labels
    body = GraphBuilder("nearest")
    row = body.input("row", np.float64, (known.shape[1],))
    distance_less_constant = body.op("Add", body.op("MatMul", row, -2 * known.T), np.square(known).sum(axis=1))
    _, nearest = body.op_with_outputs(2, "TopK", distance_less_constant, [model.n_neighbors], largest=0)
    body.output(nearest, np.int64, (model.n_neighbors,))
    neighbours = builder.op("Scan", features, body=body.graph(), num_scan_inputs=1)
    votes = builder.op("Gather", np.eye(len(FOE_LEVELS)), builder.op("Gather", labels.astype(np.int32), neighbours))
    return builder.op("ReduceMean", votes, [1], keepdims=0)
