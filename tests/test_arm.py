"""The gateway install on an emulated Cortex-A53, the core of a Raspberry Pi 3. This shows answers, never speed."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import (
    assert_same_records,
    daemon_on_a_line,
    from_monitors,
    json_lines,
    program,
    roadwatch,
    skip_outside_ci,
)


@pytest.fixture
def arm_python():
    if "ROADWATCH_ARM_ROOT" not in os.environ:
        skip_outside_ci("run .ci/arm-root FOLDER, and set ROADWATCH_ARM_ROOT to that folder")
    root = Path(os.environ["ROADWATCH_ARM_ROOT"])
    emulator = [program("qemu-aarch64-static"), "-cpu", "cortex-a53", "-L", root]

    def run(*arguments):
        command = [*emulator, root / "usr/bin/python3.11", "-P", *arguments]
        done = subprocess.run(command, env={"PYTHONPATH": str(root / "site-3.11")}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_cortex_a53_decides_as_this_machine_does(arm_python, demo_folder):
    assert arm_python("-c", "import platform; print(platform.machine())") == "aarch64\n"
    arguments = ("score", demo_folder / "logs/drive.csv", "--bundle", demo_folder / "demo.bundle")
    on_arm = json_lines(arm_python("-m", "edge", *arguments))
    assert {record["monitor"] for record in on_arm if record["type"] == "event"} == {"methane", "aps", "sensors"}
    assert_same_records(on_arm, json_lines(roadwatch(*arguments).stdout))


def test_its_daemon_decides_the_same_from_a_binary_line(arm_python, demo_folder, tmp_path):
    log, bundle = demo_folder / "logs/drive.csv", ("--bundle", demo_folder / "demo.bundle")
    here = from_monitors(json_lines(roadwatch("score", log, *bundle).stdout))
    frames = sum(record["type"] == "frame" for record in here)
    with daemon_on_a_line(log, "binary", tmp_path) as run:
        on_arm = json_lines(arm_python("-m", "edge", *run, *bundle, "--frames", str(frames)))
    assert_same_records(from_monitors(on_arm), here, ignoring=("source", "id"))
