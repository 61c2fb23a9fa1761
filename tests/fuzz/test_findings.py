"""The fuzzer's seeds, and what it found: files that passed as sound, and then broke or stalled their reader."""

import json
import zipfile

import pytest

from firmware_bridge.formats.vehicle.dbc_text import DbcText
from tests.fuzz.targets import SAMPLE_BUNDLE, TARGETS
from tests.support import refusal


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_passes_its_own_checks_on_its_seeds(target):
    for seed in TARGETS[target]():
        target(seed)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (("graphs",), {}, "lacks its sensors graph"),
        (("spec", "precision", 0, 0), 0, "positive definite"),
        (("spec", "precision", 0, 1), 1e308, "precision[0][1]"),
        (("spec", "profiles", 0, "sd"), 1e300, "profiles[0].sd"),
        (("spec", "profiles", 0, "span"), 5e-324, "profiles[0].span"),
    ],
)
def test_a_sensor_model_that_could_not_score_is_refused(tmp_path, place, value, cause):
    with zipfile.ZipFile(SAMPLE_BUNDLE) as sample, zipfile.ZipFile(tmp_path / "x.bundle", "w") as changed:
        manifest = json.loads(sample.read("manifest.json"))
        parent = model = next(model for model in manifest["models"] if model["spec"]["name"] == "sensors")
        for key in place[:-1]:
            parent = parent[key]
        parent[place[-1]] = value
        changed.writestr("manifest.json", json.dumps(manifest | {"models": [model]}))
        if model["graphs"]:
            changed.writestr("sensors/sensors.onnx", sample.read("sensors/sensors.onnx"))
    assert cause in refusal("score", SAMPLE_BUNDLE.with_name("frames.csv"), "--bundle", tmp_path / "x.bundle")


@pytest.mark.parametrize(
    "vast",
    [
        "BO_ 2 B:68449268 X",
        f'BO_ 2 B: 8 X\n SG_ far : 0|8@1+ (1,{"6" * 400}) [0|0] "" X',
        'BO_ 2 B: 8 X\n SG_ far : 900000000|8@1+ (1,0) [0|0] "" X',
        'BO_ 2 B: 8 X\n SG_ wide : 0|900000000@1+ (1,0) [0|0] "" X',
        'BO_ 2 B: 8 X\n SG_ p M : 0|32@1+ (1,0) [0|0] "" X\n SG_ q m1 : 32|8@1+ (1,0) [0|0] "" X\n'
        "SG_MUL_VAL_ 2 q p 0-4000000000;",
    ],
)
def test_a_vast_entry_of_a_dbc_file_is_left_out(vast):
    text = DbcText(f'BO_ 1 A: 8 X\n SG_ a : 0|8@1+ (1,0) [0|0] "" X\n{vast}\n')
    assert (text.messages[0].name, len(text.left_out)) == ("A", 1)
