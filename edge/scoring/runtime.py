"""onnxruntime as a gateway needs it: one thread, no memory kept after a burst, and no files but the graph's own."""

import os
import re
from contextlib import ExitStack, suppress
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from firmware_bridge.errors import RoadwatchError

Array = NDArray[Any]

RUNTIME_VERSION: str = onnxruntime.__version__
_LOG_FATAL_ONLY = 4  # Errors still arrive as exceptions. Warnings are about hardware that we do not use.
onnxruntime.set_default_logger_severity(_LOG_FATAL_ONLY)

EMPTY_GRAPH = bytes.fromhex(
    "080a3a370a100a017812017922084964656e746974791201675a0f0a0178120a0a"
    "08080112040a020801620f0a0179120a0a08080112040a02080142040a001015"
)
"""This graph is y = Identity(x), for one float32. Loading it shows what onnxruntime costs before any model."""

_WAYS_TO_A_TENSOR: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
"""For each kind of message in onnx.proto, these are the fields that can lead to a tensor, and their kinds."""
_EXTERNAL_DATA_FIELD = 13
_MOST_NESTING = 40


class GraphError(RoadwatchError):
    """A graph that cannot be loaded or run."""


def open_session(onnx_bytes: bytes) -> Any:
    """Raises GraphError."""
    if _names_outside_files(onnx_bytes):
        raise GraphError("the graph points at outside files")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = _LOG_FATAL_ONLY
    # Optimising makes our graphs no faster to run, and a quarter of their loading time goes on it.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.load_model_format", "ONNX")
    with ExitStack() as cleanup:
        graph = _as_memory_file(onnx_bytes, cleanup)
        try:
            # With its fallback on, onnxruntime prints errors among our records, and then tries again.
            return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            cause = re.sub(r"Load model from /proc/\S+ failed:", "", str(error))
            raise GraphError(f"onnxruntime {RUNTIME_VERSION} cannot load the graph: {cause}") from error


def _as_memory_file(onnx_bytes: bytes, cleanup: ExitStack) -> str | bytes:
    """A session that is given bytes keeps them for life, so it gets a path wherever the system can make one."""
    with suppress(AttributeError, OSError):  # macOS has no such files, and a limit on the size of files covers them.
        descriptor = os.memfd_create("graph")
        cleanup.callback(os.close, descriptor)
        if os.write(descriptor, onnx_bytes) == len(onnx_bytes):
            return f"/proc/self/fd/{descriptor}"
    return onnx_bytes


def _names_outside_files(onnx_bytes: bytes) -> bool:
    """Say whether any tensor, however deeply it lies, has external data. A gateway has no `onnx` package to ask."""
    if b"location" not in onnx_bytes:  # Outside files are named under this key, so most graphs need no parsing.
        return False
    from google.protobuf import empty_pb2, message, unknown_fields

    level = [("model", onnx_bytes)]
    for _ in range(_MOST_NESTING):
        below = []
        for kind, data in level:
            try:
                fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
            except message.DecodeError as error:
                raise GraphError("the graph is damaged") from error
            for field in fields:
                if kind == "tensor" and field.field_number == _EXTERNAL_DATA_FIELD:
                    return True
                if (inner := _WAYS_TO_A_TENSOR[kind].get(field.field_number)) and isinstance(field.data, bytes):
                    below.append((inner, field.data))
        if not (level := below):
            return False
    raise GraphError(f"the graph is nested over {_MOST_NESTING} deep")


class Graph:
    """A loaded ONNX graph, from one array to one array. Each has a row for every frame."""

    def __init__(self, onnx_bytes: bytes, is_shared: bool = False) -> None:
        """One that is shared keeps its bytes, so that it can be sent to another process. Raises GraphError."""
        self._session, self._shared_bytes = open_session(onnx_bytes), onnx_bytes if is_shared else None
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        if (len(inputs), len(outputs)) != (1, 1):
            raise GraphError(
                f"the graph has {len(inputs)} inputs and {len(outputs)} outputs, and must have one of each"
            )
        self._input_name, self._output_name = inputs[0].name, outputs[0].name
        self._one_row: tuple[Array, Array, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        assert self._shared_bytes
        return Graph, (self._shared_bytes,)

    def run(self, rows: Array) -> Array:
        """Return the answers, as a new array. Raises GraphError."""
        try:
            if self._one_row and len(rows) == 1:
                row, answer, binding = self._one_row
                row[...] = rows
                self._session.run_with_iobinding(binding)
                return answer.copy()
            answers: Array = self._session.run([self._output_name], {self._input_name: rows})[0]
            if len(rows) == 1:
                self._one_row = self._bind(rows.copy(), answers.copy())
        except Exception as error:
            raise GraphError(f"the graph failed: {error}") from error
        return answers

    def _bind(self, row: Array, answer: Array) -> tuple[Array, Array, Any]:
        """Fixed buffers spare a quiet line most of a call's overhead."""
        binding = self._session.io_binding()
        binding.bind_input(self._input_name, "cpu", 0, row.dtype.type, row.shape, row.ctypes.data)
        binding.bind_output(self._output_name, "cpu", 0, answer.dtype.type, answer.shape, answer.ctypes.data)
        return row, answer, binding
