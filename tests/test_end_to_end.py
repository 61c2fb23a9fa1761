"""The main job: train, export, and get the same answers from a serial line as from the file."""

import random
import shutil

import msgspec
import pytest

from edge.bundle.loaded import load_bundle
from edge.scoring.pipeline import Pipeline
from firmware_bridge.emulator import simulation
from firmware_bridge.formats.registry import make_decoder
from tests.support import (
    assert_same_records,
    daemon_on_a_line,
    from_monitors,
    json_lines,
    public_data,
    refusal,
    roadwatch,
)

REAL_LOGS = {
    "methane": ("methane_survey/CFADS2274-20170315-155022Z-DataLog_User.dat", "picarro"),
    "aps": ("aps/seven_columns_absent.csv", "csv"),
    "sensors": ("engine/test.csv", "csv"),
}


@pytest.fixture(scope="module")
def real_bundle(built_once):
    survey, workshop, engine = public_data("methane_survey"), public_data("aps/train.csv"), public_data("engine")

    def build(folder):
        roadwatch("train", "methane", survey, "-o", folder / "methane")
        roadwatch("train", "aps", workshop, "-o", folder / "aps")
        roadwatch(
            "train", "sensors", engine / "train.csv", "--calibrate", engine / "calibrate.csv", "-o", folder / "sensors"
        )
        roadwatch("export", *(folder / name for name in REAL_LOGS), "-o", folder / "real.bundle")

    return built_once("real", build) / "real.bundle"


@pytest.mark.parametrize("monitor", REAL_LOGS)
def test_a_real_log_gives_the_same_records_from_the_line_the_file_the_journal_and_any_cuts(
    monitor, real_bundle, tmp_path
):
    log, line_format = public_data(REAL_LOGS[monitor][0]), REAL_LOGS[monitor][1]
    scored = json_lines(roadwatch("score", log, "--bundle", real_bundle).stdout)
    frames = [record for record in scored if record["type"] == "frame"]
    assert len(scored) > len(frames) > 2000
    assert all(monitor in frame for frame in frames)

    with daemon_on_a_line(log, line_format, tmp_path) as run:
        live = json_lines(roadwatch(*run, "--bundle", real_bundle, "--frames", len(frames)).stdout)
    assert_same_records(from_monitors(live), from_monitors(scored), ignoring=("source", "id"))
    replayed = json_lines(roadwatch("score", tmp_path / "state", "--bundle", real_bundle).stdout)
    assert_same_records(replayed, scored, ignoring=("source", "id"))

    decoder, pipeline, data = make_decoder(line_format), Pipeline(load_bundle(real_bundle)), log.read_bytes()
    cuts, start, records = random.Random(1), 0, []
    while start < len(data):
        size = cuts.choice([1, 40, 700, 5_000, 60_000] if start < 2e6 else [60_000])
        for block in decoder.feed(data[start : start + size]) + decoder.flush(only_if_sure=True):
            records += pipeline.score(log.name, block).records()
        start += size
    assert_same_records(msgspec.json.decode(msgspec.json.encode(records + pipeline.close())), scored)


def test_the_demo_names_all_three_faults_and_says_that_it_is_simulated(demo_folder):
    printed = (demo_folder / "stdout.txt").read_text()
    for expected in ("simulated", "Methane is high", "The air system", f"SERVICE: {simulation.DRIFTING_SENSOR} "):
        assert expected in printed
    assert "exists already" in refusal("demo", "--keep", demo_folder)


def test_the_demo_also_polls_an_analyser_and_listens_to_a_truck(demo_folder):
    polled, truck = (demo_folder / "stdout.txt").read_text().split("4. Polling")[1].split("5. Listening")
    assert all(expected in polled for expected in ("--device picarro", "Methane is high", "plume: high, 6.17"))
    assert all(expected in truck for expected in ("--device j1939", "URGENT: Air brakes are losing", "SPN 789, FMI 5"))


def test_inspect_and_measure_describe_the_demos_bundle(demo_folder):
    bundle = demo_folder / "demo.bundle"
    described = roadwatch("inspect", bundle).stdout
    assert all(word in described for word in ("Bundle demo", "MiB", "CH4 (ppm)", "compressor_duty", "engine_rpm"))
    assert [
        model["spec"]["name"] for model in msgspec.json.decode(roadwatch("inspect", bundle, "--json").stdout)["models"]
    ] == list(REAL_LOGS)
    assert "which fits" in roadwatch("measure", bundle, demo_folder / "logs/drive.csv").stdout


def test_export_writes_nothing_for_a_repeated_name_a_changed_graph_or_too_small_a_budget(demo_folder, tmp_path):
    model, output = demo_folder / "models/aps", tmp_path / "out.bundle"
    assert "two models are named 'aps'" in refusal("export", model, model, "-o", output)
    assert "a budget of 70 MiB" in refusal("export", model, "-o", output, "--memory-budget", 70)
    changed = shutil.copytree(model, tmp_path / "changed")
    for graph in changed.glob("*.onnx"):
        graph.write_bytes(graph.read_bytes()[:-50])
    assert "cannot load the graph" in refusal("export", changed, "-o", output)
    assert not output.exists()


def test_train_never_replaces_a_folder_that_is_not_a_model(demo_folder, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "thesis.txt" in refusal("train", "aps", demo_folder / "logs/workshop.csv", "-o", tmp_path)
