"""Proof that a graph gives its trained model's answers. A model folder takes only graphs that have passed it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import onnx

from edge.bundle.known_answers import KnownAnswers, Tensor
from edge.runtime import Array, Graph, GraphError
from firmware_bridge.errors import RoadwatchError


class ProofError(RoadwatchError):
    """A graph that disagrees with the model that it was made from."""


@dataclass(frozen=True)
class ProvenGraph:
    onnx_bytes: bytes
    known_answers: KnownAnswers
    rows_proved: int


def prove(
    graph: onnx.ModelProto,
    reference: Callable[..., Sequence[Array]],
    *,
    cases: Iterable[Sequence[Array]],
    known_inputs: Sequence[Array],
    tolerance: float,
) -> ProvenGraph:
    """Run each case, a graph's inputs in order, through the gateway's runtime and through the trained model.

    `known_inputs` is a small case that ships with the graph, so it must not hold the user's own rows.
    Raises ProofError.
    """
    onnx_bytes = graph.SerializeToString(deterministic=True)
    rows_proved = 0
    try:
        loaded = Graph(onnx_bytes)
        for inputs in (*cases, known_inputs):
            answers = KnownAnswers(tuple(map(Tensor.of, inputs)), tuple(map(Tensor.of, reference(*inputs))), tolerance)
            answers.check(loaded)
            rows_proved += len(inputs[0])
    except GraphError as error:
        raise ProofError(
            f"The ONNX graph disagrees with the trained model, so nothing was written: {error}. "
            "Try the library versions in tested-versions.txt."
        ) from error
    return ProvenGraph(onnx_bytes, answers, rows_proved)
