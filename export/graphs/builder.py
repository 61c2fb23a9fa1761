"""Writing ONNX graphs, by hand and from other graphs, at the versions that every supported gateway runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import compose, helper, numpy_helper

IR_VERSION = 10
OPSETS = {"": 21, "ai.onnx.ml": 5}
ROWS = "rows"
"""The dimension that counts a block's frames."""

Shape = Sequence[int | str]


def tensor_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def nodes_within(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and all that its branches and loops hold."""
    yield node
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            for inner in graph.node:
                yield from nodes_within(inner)


def nodes_behind(graph: onnx.GraphProto, value: str) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that a value depends on, in order, and the names of all that they read."""
    nodes, read = [], {value}
    for node in reversed(graph.node):
        if read.intersection(node.output):
            nodes.append(node)
            read.update(name for inner in nodes_within(node) for name in inner.input if name)
    return nodes[::-1], read


class GraphBuilder:
    """Collects nodes. A value is known by its name, and anything else given as an input becomes a constant."""

    def __init__(self, name: str) -> None:
        self.opsets = dict(OPSETS)
        self._name = name
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._values_named = 0

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, tensor_type(dtype), shape))
        return name

    def output(self, value: str, dtype: DTypeLike, shape: Shape) -> None:
        self._outputs.append(helper.make_tensor_value_info(value, tensor_type(dtype), shape))

    def constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), self._new_name()))
        return str(self._constants[-1].name)

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node with one output. Pass `domain="ai.onnx.ml"` for the tree operators."""
        return self.op_with_outputs(1, op_type, *inputs, **attributes)[0]

    def op_with_outputs(self, count: int, op_type: str, *inputs: Any, **attributes: Any) -> list[str]:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [self._new_name() for _ in range(count)]
        self._nodes.append(helper.make_node(op_type, names, outputs, **attributes))
        return outputs

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=tensor_type(dtype))

    def embed(self, graph: onnx.GraphProto, inputs: Sequence[str], value: str) -> str:
        """Add the nodes of another graph that compute its `value`. They must be valid at this builder's opsets."""
        prefix = f"{self._new_name()}_"
        graph = compose.add_prefix_graph(graph, prefix)
        nodes, read = nodes_behind(graph, prefix + value)
        constants = {tensor.name: tensor for tensor in graph.initializer}
        theirs = [given.name for given in graph.input if given.name not in constants]
        for ours, name in zip(inputs, theirs, strict=True):
            self._nodes.append(helper.make_node("Identity", [ours], [name]))
        self._nodes += nodes
        self._constants += [tensor for name, tensor in constants.items() if name in read]
        return prefix + value

    def graph(self) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, self._name, self._inputs, self._outputs, self._constants)

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        return helper.make_model(self.graph(), ir_version=IR_VERSION, opset_imports=opsets, producer_name="roadwatch")

    def _new_name(self) -> str:
        self._values_named += 1
        return f"{self._name}_{self._values_named}"
