"""Proof that a graph gives its trained model's answers. A model folder takes only graphs that have passed it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import onnx

from edge.bundle.known_answers import KnownAnswers, Tensor
from edge.scoring.runtime import Array, Graph, GraphError
from firmware_bridge.errors import RoadwatchError
from training.rows import in_pieces

Reference = Callable[[Array], Array]
"""A trained model's own answers for a block of rows."""
_ROWS_A_RUN, _ROWS_A_CHECK = 32, 512


class ProofError(RoadwatchError):
    """A graph that disagrees with the model that it was made from."""


@dataclass(frozen=True)
class ProvenGraph:
    onnx_bytes: bytes
    known_answers: KnownAnswers
    rows_proved: int


class _GraphInPieces(Graph):
    """Runs a few rows at a time, since a graph may hold hundreds of KB for each."""

    def run(self, rows: Array) -> Array:
        return np.concatenate(list(map(super().run, in_pieces(rows, _ROWS_A_RUN))))


def each_column_blanked(rows: Array, blanks: Iterable[float] = (np.nan, 0.0)) -> Array:
    """Copies of each row, with one column at a time set to each of the blanks."""
    diagonal = np.eye(rows.shape[1], dtype=bool)
    return np.concatenate([np.where(diagonal, blank, row) for blank in blanks for row in rows])


def prove(
    graph: onnx.ModelProto,
    reference: Reference,
    *,
    cases: Iterable[Array],
    known_rows: Array,
    tolerance: float,
) -> ProvenGraph:
    """Run each case, a block of rows, through the gateway's runtime and through the trained model.

    `known_rows` is a small case that ships with the graph, so it must not hold the user's own rows.
    Raises ProofError.
    """
    onnx_bytes = graph.SerializeToString(deterministic=True)
    pieces = (piece for case in cases for piece in in_pieces(case, _ROWS_A_CHECK))
    rows_proved = 0
    try:
        loaded = _GraphInPieces(onnx_bytes)
        for rows in chain(pieces, [known_rows]):
            answers = KnownAnswers(Tensor.of(rows), Tensor.of(reference(rows)), tolerance)
            answers.check(loaded)
            rows_proved += len(rows)
    except GraphError as error:
        raise ProofError(
            f"The ONNX graph disagrees with the trained model, so nothing was written: {error}. "
            "Try the library versions in tested-versions.txt."
        ) from error
    return ProvenGraph(onnx_bytes, answers, rows_proved)
