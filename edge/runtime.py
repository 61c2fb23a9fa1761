"""onnxruntime as a gateway needs it: one thread, no memory kept after a burst, and no files but the graph's own."""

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
"""y = Identity(x), for one float32. Loading it shows what onnxruntime costs before any model."""


class GraphError(RoadwatchError):
    """A graph that cannot be loaded or run."""


def _session_options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = _LOG_FATAL_ONLY
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return options


class _BoundBuffers:
    """Fixed inputs and outputs for one row, which spare onnxruntime most of a call's overhead."""

    def __init__(self, session: Any, inputs: dict[str, Array], outputs: dict[str, Array]) -> None:
        self.inputs = [array.copy() for array in inputs.values()]
        self.outputs = [array.copy() for array in outputs.values()]
        self.binding = session.io_binding()
        for name, array in zip(inputs, self.inputs, strict=True):
            self.binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        for name, array in zip(outputs, self.outputs, strict=True):
            self.binding.bind_output(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)


class Graph:
    """A loaded ONNX graph. Its first input has a row a frame, and that row count fixes every other shape."""

    def __init__(self, onnx_bytes: bytes) -> None:
        """Raises GraphError."""
        # A tensor can name an outside file only under this key. Our graphs hold no user text that could spell it.
        if b"location" in onnx_bytes:
            raise GraphError("the graph points at outside files")
        try:
            self._session = onnxruntime.InferenceSession(onnx_bytes, _session_options(), ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise GraphError(f"onnxruntime {RUNTIME_VERSION} cannot load the graph: {error}") from error
        self._input_names = [tensor.name for tensor in self._session.get_inputs()]
        self._output_names = [tensor.name for tensor in self._session.get_outputs()]
        self._one_row: _BoundBuffers | None = None

    def run(self, *inputs: Array) -> list[Array]:
        """The outputs, as new arrays, for inputs given in the graph's order and types. Raises GraphError."""
        try:
            if (bound := self._one_row) and len(inputs[0]) == 1:
                for buffer, array in zip(bound.inputs, inputs, strict=True):
                    buffer[...] = array
                self._session.run_with_iobinding(bound.binding)
                return [buffer.copy() for buffer in bound.outputs]
            feed = dict(zip(self._input_names, inputs, strict=True))
            outputs: list[Array] = self._session.run(self._output_names, feed)
            if len(inputs[0]) == 1:
                self._one_row = _BoundBuffers(self._session, feed, dict(zip(self._output_names, outputs, strict=True)))
        except Exception as error:
            raise GraphError(f"the graph failed: {error}") from error
        return outputs
