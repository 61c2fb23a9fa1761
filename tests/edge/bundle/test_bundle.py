import json
import sys
import zipfile
from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.bundle.archive import MAX_EXPANDED_BYTES, pack
from edge.bundle.loaded import load_bundle
from edge.bundle.manifest import BundleError, Manifest
from edge.bundle.measure import measure_bundle_mib
from edge.monitors.methane.monitor import MethaneSpec
from edge.scoring.runtime import EMPTY_GRAPH, Graph
from export.graphs.builder import ROWS, GraphBuilder
from export.graphs.proof import ProofError, prove
from export.models.folder import ConvertedModel
from tests.support import refusal

ROWS_IN = np.array([[1.0], [2.0]])


def doubling_graph(spare_values=0):
    builder = GraphBuilder("double")
    doubled = builder.op("Mul", builder.input("x", np.float64, [ROWS, 1]), 2.0)
    if spare_values:
        spread = builder.op("Expand", doubled, np.array([1, spare_values]))
        doubled = builder.op("ReduceMax", spread, np.array([1]))
    builder.output(doubled, np.float64, [ROWS, 1])
    return builder.model()


def bundle_bytes(graph=None, onnx_bytes=None, **manifest_fields):
    proven = prove(graph or doubling_graph(), lambda x: 2 * x, cases=[], known_rows=ROWS_IN, tolerance=1e-9)
    model = ConvertedModel.of(MethaneSpec(), {"extra": proven}, {}).model
    manifest = Manifest(**{"version": "1", "memory_mib": 1.0, "models": (model,)} | manifest_fields)
    return pack(manifest, {"methane": {"extra": onnx_bytes or proven.onnx_bytes}})


@pytest.fixture
def path(tmp_path):
    (tmp_path / "x.bundle").write_bytes(bundle_bytes())
    return tmp_path / "x.bundle"


def test_one_row_answers_are_not_overwritten_by_the_next_call():
    graph = Graph(doubling_graph().SerializeToString())
    answers = [graph.run(np.array([[value]])) for value in (1.0, 2.0, 3.0)]
    assert [answer.item() for answer in answers] == [2, 4, 6]


def test_a_graph_that_disagrees_with_its_model_is_not_proven():
    with pytest.raises(ProofError, match="nothing was written"):
        prove(doubling_graph(), lambda x: np.abs(2 * x), cases=[-ROWS_IN], known_rows=ROWS_IN, tolerance=1e-9)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format_version": 99}, "format version 99 is newer"),
        ({"min_runtime_version": (9, 0)}, r"needs onnxruntime 9\.0"),
        ({"memory_mib": 40.0}, r"needs 40\.0 MiB"),
        ({"onnx_bytes": b"not a graph"}, "cannot load the graph"),
    ],
)
def test_a_bundle_that_must_not_run_is_refused_with_the_cause(path, fields, cause):
    path.write_bytes(bundle_bytes(**fields))
    with pytest.raises(BundleError, match=cause):
        load_bundle(path, memory_budget_mib=96)


def test_a_graph_for_a_newer_runtime_is_refused(path):
    graph = doubling_graph()
    graph.ir_version = 99
    path.write_bytes(bundle_bytes(onnx_bytes=graph.SerializeToString()))
    with pytest.raises(BundleError, match="cannot load the graph"):
        load_bundle(path)


def test_wrong_known_answers_are_refused(path):
    graph = doubling_graph()
    graph.graph.node[0].op_type = "Add"
    path.write_bytes(bundle_bytes(onnx_bytes=graph.SerializeToString()))
    with pytest.raises(BundleError, match="misses 1 of 2 known answers"):
        load_bundle(path)


def test_a_graph_that_points_at_an_outside_file_is_refused(path):
    graph = doubling_graph()
    onnx.external_data_helper.set_external_data(graph.graph.initializer[0], "weights.bin")
    path.write_bytes(bundle_bytes(onnx_bytes=graph.SerializeToString()))
    with pytest.raises(BundleError, match="outside files"):
        load_bundle(path)


def test_an_escaping_path_is_refused(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../outside", b"x")
    with pytest.raises(BundleError, match=r"does not list: '\.\./outside'"):
        load_bundle(path)


def test_a_huge_expansion_is_refused_unread(path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, archive.open("big", "w") as big:
        for _ in range((MAX_EXPANDED_BYTES >> 20) + 1):
            big.write(bytes(2**20))
    with pytest.raises(BundleError, match="expands past the limit"):
        load_bundle(path)


def test_a_manifest_that_understates_memory_is_caught_by_the_trial(path):
    assert measure_bundle_mib(path, limit_mib=9) < 9
    path.write_bytes(bundle_bytes(doubling_graph(spare_values=10_000_000)))
    with pytest.raises(BundleError, match=r"more than the 9\.0 MiB"):
        measure_bundle_mib(path, limit_mib=9)


@given(position=st.integers(0, 10_000), flip=st.integers(1, 255), cut=st.booleans())
def test_a_damaged_bundle_is_refused_or_is_unchanged_where_it_matters(tmp_path_factory, position, flip, cut):
    data = bytearray(bundle_bytes())
    position %= len(data)
    data[position] ^= flip
    path = tmp_path_factory.getbasetemp() / "damaged.bundle"
    path.write_bytes(data[:position] if cut else data)
    try:
        bundle = load_bundle(path)
    except BundleError as error:
        outcome = path.name in str(error)
    else:
        outcome = (bundle.version, bundle.models[0].spec) == ("1", MethaneSpec())
    assert outcome


def test_inspect_names_a_damaged_bundle(path):
    path.write_bytes(path.read_bytes()[:100])
    assert "x.bundle is damaged" in refusal("inspect", path)


def test_a_model_cannot_take_the_name_of_a_record_field(path):
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("manifest.json"))
    manifest["models"][0]["spec"]["name"] = "time"
    with pytest.raises(msgspec.ValidationError, match="cannot be named 'time'"):
        msgspec.json.decode(json.dumps(manifest), type=Manifest)


def test_a_loaded_graph_keeps_neither_its_bytes_nor_a_file():
    onnx_bytes = bytes(bytearray(EMPTY_GRAPH))
    before = sys.getrefcount(onnx_bytes), len(list(Path("/proc/self/fd").iterdir()))
    graph = Graph(onnx_bytes)
    assert (sys.getrefcount(onnx_bytes), len(list(Path("/proc/self/fd").iterdir()))) == before
    assert graph.run(np.ones(1, np.float32)) == 1
