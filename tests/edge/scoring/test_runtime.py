import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.scoring.runtime import Graph, GraphError
from export.graphs.builder import ROWS, GraphBuilder


def doubling(name="location", outputs=1):
    builder = GraphBuilder(name)
    rows = builder.input(name, np.float32, [ROWS, 1])
    for _ in range(outputs):
        builder.output(builder.op("Mul", rows, np.float32(2)), np.float32, [ROWS, 1])
    return builder.model()


def paths_to_a_tensor(descriptor, path=()):
    """By onnx's own schema, so that a place which a later release adds fails here. Graphs nest once."""
    if descriptor.name == "TensorProto":
        yield path
    for field in descriptor.fields:
        if field.message_type and field not in path and descriptor.name != "TypeProto":
            yield from paths_to_a_tensor(field.message_type, (*path, field))


def test_a_tensor_with_external_data_is_refused_wherever_it_can_stand():
    paths = list(paths_to_a_tensor(onnx.ModelProto.DESCRIPTOR))
    assert len(paths) > 50
    for path in paths:
        model = part = doubling("plain")
        for field in path:
            part = getattr(part, field.name)
            part = part.add() if hasattr(part, "add") else part
        part.data_location = onnx.TensorProto.EXTERNAL
        part.external_data.add(key="location", value="weights.bin")
        with pytest.raises(GraphError, match="outside files"):
            Graph(model.SerializeToString())


def test_the_word_location_in_a_name_is_no_outside_file_and_needs_no_onnx_package():
    script = (
        "import sys, numpy; sys.modules['onnx'] = None; from edge.scoring.runtime import Graph;"
        "print(Graph(sys.stdin.buffer.read()).run(numpy.float32([[4]])))"
    )
    done = subprocess.run([sys.executable, "-c", script], input=doubling().SerializeToString(), capture_output=True)
    assert done.stdout.strip() == b"[[8.]]", done.stderr


def test_endless_nesting_is_refused():
    model = doubling()
    graph = model.graph
    for _ in range(20):
        graph = graph.node.add().attribute.add().g
    with pytest.raises(GraphError, match="nested over"):
        Graph(model.SerializeToString())


def test_a_graph_with_two_outputs_is_told_so():
    with pytest.raises(GraphError, match="1 inputs and 2 outputs"):
        Graph(doubling(outputs=2).SerializeToString())


@given(st.binary(max_size=40), st.integers(0, 30))
def test_bytes_that_are_no_graph_are_refused_as_such(noise, kept):
    with pytest.raises(GraphError):
        Graph(doubling().SerializeToString()[:kept] + noise + b"location")


def test_the_monitors_do_not_cost_every_daemon_the_memory_of_the_statistics_module():
    code = "import sys, edge.monitors.kinds; sys.exit('statistics' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
