"""An ONNX classifier as skl2onnx and onnxmltools write it: with or without ZipMap, and under any names."""

from itertools import accumulate
from typing import Any

import numpy as np
import onnx
from onnx import helper, version_converter

from edge.scoring.runtime import GraphError, open_session
from export.graphs.builder import OPSETS, GraphBuilder, nodes_within
from export.graphs.classifiers.classifier import OwnClassifier, UnusableModelError, by_class
from firmware_bridge.frames import Floats

_STANDARD_DOMAINS = {"": "", "ai.onnx": "", "ai.onnx.ml": "ai.onnx.ml"}
_FLOATS = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
_NUMBERS = *_FLOATS, onnx.TensorProto.INT64, onnx.TensorProto.INT32
_SEE_MISSING_VALUES = ("Imputer", "IsNaN", "TreeEnsemble")
"""Operators whose names start with these have a rule for NaN. Others may answer it with a meaningless number."""


class OnnxClassifier(OwnClassifier):
    library = "onnx"

    def __init__(self, onnx_bytes: bytes) -> None:
        """Raises UnusableModelError or GraphError if a gateway could not run the model as a classifier."""
        self._session = open_session(onnx_bytes)
        self._model = onnx.load_model_from_string(onnx_bytes)
        graph = self._model.graph
        self._nodes = [inner for node in graph.node for inner in nodes_within(node)]
        if foreign := [node for node in self._nodes if node.domain not in _STANDARD_DOMAINS]:
            raise UnusableModelError(f"its operator {foreign[0].domain}.{foreign[0].op_type} is no part of ONNX itself")
        constants = {tensor.name for tensor in graph.initializer}
        self._inputs = [_Input(given) for given in graph.input if given.name not in constants]
        self.width = sum(given.width for given in self._inputs)
        if len(self._inputs) == self.width > 1:
            self.column_names = tuple(given.name for given in self._inputs)
        labels = [field for node in self._nodes for field in node.attribute if field.name.startswith("classlabels_")]
        if labels:
            self.class_names = (*(text.decode() for text in labels[-1].strings), *map(str, labels[-1].ints))
        self._output, self._tensor = _probability_output(graph)
        self._second_class_alone = np.size(self._run(np.zeros((1, self.width)))) == 1

    def predict(self, rows: Floats) -> Floats:
        one_at_a_time = any(given.takes_one_row for given in self._inputs)
        return by_class(np.concatenate([self._run(part) for part in np.split(rows, len(rows) if one_at_a_time else 1)]))

    def needed_columns(self, complete_row: Floats) -> list[int]:
        if not any(node.op_type.startswith(_SEE_MISSING_VALUES) for node in self._nodes):
            return list(range(self.width))
        whole = [column for given, columns in self._columns() if given.dtype.kind == "i" for column in columns]
        return sorted({*whole, *super().needed_columns(complete_row)})

    def add_to(self, builder: GraphBuilder, rows: str, class_index: int) -> str:
        """The embedded graph keeps its own opsets, so the nodes added around it must mean the same in every opset."""
        model, opsets = _no_newer_than_a_gateway(self._model)
        builder.opsets = builder.opsets | opsets
        inputs = [given.add_from(builder, rows, columns) for given, columns in self._columns()]
        given = builder.cast(builder.embed(model.graph, inputs, self._tensor), np.float64)
        if not self._second_class_alone:
            return builder.op("Gather", given, [class_index], axis=1)
        second = builder.op("Reshape", given, [-1, 1])
        return second if class_index else builder.op("Sub", np.ones(1), second)

    def _columns(self) -> list[tuple["_Input", list[int]]]:
        ends = accumulate(given.width for given in self._inputs)
        return [(given, list(range(end - given.width, end))) for given, end in zip(self._inputs, ends, strict=True)]

    def _run(self, rows: Floats) -> Any:
        feed = {given.name: given.shaped(rows[:, columns]) for given, columns in self._columns()}
        try:
            (answers,) = self._session.run([self._output], feed)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise GraphError(f"The ONNX model fails on the table's rows: {error}") from error
        if isinstance(answers, list):
            keys = {str(key): key for key in answers[0]}
            return [[row[keys[name]] for name in self.class_names] for row in answers]
        return answers


class _Input:
    def __init__(self, declared: onnx.ValueInfoProto) -> None:
        tensor = declared.type.tensor_type
        sizes = [dimension.dim_value for dimension in tensor.shape.dim]
        if tensor.elem_type not in _NUMBERS:
            raise UnusableModelError(f"its input {declared.name!r} is not numbers, and a gateway reads nothing else")
        if len(sizes) not in (1, 2) or 0 in sizes[1:]:
            raise UnusableModelError(f"its input {declared.name!r} does not have the shape [rows, number of columns]")
        self.name, self.dtype = declared.name, helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        self.takes_one_row, self._is_flat = sizes[0] == 1, len(sizes) == 1
        self.width = 1 if self._is_flat else sizes[1]

    def shaped(self, columns: Floats) -> Any:
        with np.errstate(invalid="ignore", over="ignore"):
            return np.ascontiguousarray(columns[:, 0] if self._is_flat else columns, self.dtype)

    def add_from(self, builder: GraphBuilder, rows: str, columns: list[int]) -> str:
        return builder.cast(builder.op("Gather", rows, columns[0] if self._is_flat else columns, axis=1), self.dtype)


def _probability_output(graph: onnx.GraphProto) -> tuple[str, str]:
    """Name the output of probabilities, and its tensor before any ZipMap. Other outputs hold integers or text."""
    zipped = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "ZipMap"}
    names = [
        given.name for given in graph.output if given.name in zipped or given.type.tensor_type.elem_type in _FLOATS
    ]
    if len(names) != 1:
        raise UnusableModelError(f"it must have one output that holds the probabilities, and it has {len(names)}")
    return names[0], zipped.get(names[0], names[0])


def _no_newer_than_a_gateway(model: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, int]]:
    """Convert the model down to the gateway's opset if need be, and return it with its opsets by domain."""
    standard = [used for used in model.opset_import if used.domain in _STANDARD_DOMAINS]
    opsets, newest = {_STANDARD_DOMAINS[used.domain]: used.version for used in standard}, OPSETS[""]
    if opsets.get("", 0) <= newest:
        return model, opsets
    try:
        return version_converter.convert_version(model, newest), opsets | {"": newest}
    except (RuntimeError, version_converter.ConvertError) as error:
        raise UnusableModelError(
            f"The model is too new for a gateway. Convert it with target_opset={newest}."
        ) from error
