"""Inputs with the trained model's own answers, which a graph must reproduce wherever it is loaded."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from edge.scoring.runtime import Array, Graph, GraphError

_Size = Annotated[int, msgspec.Meta(ge=1, le=2**31)]


class Tensor(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    dtype: Literal["<f4", "<f8", "<i8"]
    shape: tuple[_Size, _Size]
    data: bytes

    def __post_init__(self) -> None:
        self.array()  # Data that does not fill its shape fails here, as the manifest is read.

    @classmethod
    def of(cls, array: Array) -> "Tensor":
        return msgspec.convert({"dtype": array.dtype.str, "shape": array.shape, "data": array.tobytes()}, cls)

    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class KnownAnswers(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rows: Tensor
    answers: Tensor
    tolerance: Annotated[float, msgspec.Meta(ge=0, le=0.01)]
    """The tolerance is both absolute and relative."""

    def check(self, graph: Graph) -> None:
        """Raises GraphError unless the graph gives these answers."""
        given, expected = graph.run(self.rows.array()), self.answers.array()
        if not isinstance(given, np.ndarray) or given.dtype.kind not in "fi" or given.shape != expected.shape:
            raise GraphError("the graph's output is not the shape of its known answers")
        wrong = ~np.isclose(given, expected, rtol=self.tolerance, atol=self.tolerance, equal_nan=True)
        if wrong.any():
            raise GraphError(
                f"the graph misses {wrong.sum()} of {wrong.size} known answers: "
                f"it gives {given[wrong][0]:.9g} for {expected[wrong][0]:.9g}"
            )
