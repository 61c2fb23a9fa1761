"""Inputs with the trained model's own answers, which a graph must reproduce wherever it is loaded."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from edge.runtime import Array, Graph, GraphError


class Tensor(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    dtype: Literal["<f4", "<f8", "<i4", "<i8", "|b1"]
    shape: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    data: bytes

    def __post_init__(self) -> None:
        self.array()  # Data that does not fill its shape fails here, as the manifest is read.

    @classmethod
    def of(cls, array: Array) -> "Tensor":
        return msgspec.convert({"dtype": array.dtype.str, "shape": array.shape, "data": array.tobytes()}, cls)

    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class KnownAnswers(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    inputs: Annotated[tuple[Tensor, ...], msgspec.Meta(min_length=1)]
    outputs: Annotated[tuple[Tensor, ...], msgspec.Meta(min_length=1)]
    tolerance: Annotated[float, msgspec.Meta(ge=0, le=0.01)]
    """Both absolute and relative."""

    def check(self, graph: Graph) -> None:
        """Raises GraphError unless the graph gives these answers."""
        answers = graph.run(*(tensor.array() for tensor in self.inputs))
        expected = [tensor.array() for tensor in self.outputs]
        if [np.shape(answer) for answer in answers] != [array.shape for array in expected]:
            raise GraphError("the graph's outputs are not the shape of its known answers")
        for answer, array in zip(answers, expected, strict=True):
            if answer.dtype.kind not in "fib":
                raise GraphError("the graph's outputs are not numbers, as its known answers are")
            wrong = ~np.isclose(answer, array, rtol=self.tolerance, atol=self.tolerance, equal_nan=True)
            if wrong.any():
                raise GraphError(
                    f"the graph misses {wrong.sum()} of {wrong.size} known answers: "
                    f"it gives {answer[wrong][0]:.9g} for {array[wrong][0]:.9g}"
                )
