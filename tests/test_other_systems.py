"""The workstation without Unix's modules, and with workers that start afresh, as on Windows and macOS."""

import os
import select
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import closing

import pytest

from firmware_bridge.transports.com_port import ComPort
from firmware_bridge.transports.transport import Address, LineSettings, PortError
from tests.edge.recordings.test_sharing import write_logs
from tests.support import PROJECT, ROADWATCH, program, refusal, roadwatch, wait_until

_ELSEWHERE = """
import multiprocessing, sys
multiprocessing.set_start_method("spawn", force=True)
sys.modules.update(dict.fromkeys(["fcntl", "termios", "resource", "tty", "pty", "pwd", "grp"]))
"""


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(_ELSEWHERE)
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    return {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path, "USER": "root"}}


def test_the_demo_trains_exports_and_scores_and_each_workstation_command_runs_on_what_it_leaves(elsewhere):
    assert "scored from their logs" in roadwatch("demo", "--keep", ".", **elsewhere).stdout
    for command in (
        "convert logs/drive.csv -o drive.parquet",
        "map logs/survey.dat -o leaks.gpkg",
        "compare demo.bundle demo.bundle logs/drive.csv",
        "measure demo.bundle",
        "fleet init repo --keys keys",
        "fleet publish repo demo.bundle --keys keys",
        "fleet status repo",
        "probe --help",
    ):
        assert roadwatch(*command.split(), **elsewhere).stdout or "convert" in command
    # SQLite leaves files beside a journal that it reads, so the sample is copied.
    state = shutil.copytree(PROJECT / "tests/samples/v2/state", elsewhere["cwd"] / "stored-state")
    assert "frames" in roadwatch("score", state, "--summary", **elsewhere).stdout


def test_workers_that_start_afresh_give_the_same_records(elsewhere, demo_folder, tmp_path):
    arguments = "score", write_logs(tmp_path / "logs", rows=15_000), "--bundle", demo_folder / "demo.bundle"
    assert roadwatch(*arguments, "--jobs", 2, **elsewhere).stdout == roadwatch(*arguments, "--jobs", 1).stdout


def test_the_office_serves_its_page(elsewhere):
    program("mosquitto")
    roadwatch("fleet", "init", "repo", "--keys", "keys", **elsewhere)
    command = [*ROADWATCH, "office", "repo", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **elsewhere) as office:
        try:
            with urllib.request.urlopen(office.stdout.readline().split()[-1]) as page:
                assert b"<html" in page.read()
            assert "running for repo already" in refusal(*command[len(ROADWATCH) :], **elsewhere)
        finally:
            office.send_signal(signal.SIGINT)


def test_the_gateways_commands_say_that_they_need_linux(elsewhere):
    assert "It needs Linux" in roadwatch("--help", **elsewhere).stdout
    for command in ("run --port COM3", "emulate drive.csv", "status", "probe socketcan://can0"):
        assert "needs Linux" in refusal(*command.split(), **elsewhere)


def test_the_portable_serial_port_reads_writes_and_changes_speed():
    device, line = os.openpty()
    with closing(ComPort(Address(os.ttyname(line)), LineSettings())) as port:
        port.set_baud(9600)
        port.offer(b"ask")
        assert os.read(device, 3) == b"ask"
        os.write(device, b"!")
        wait_until(lambda: select.select([port.descriptor], (), (), 0)[0], "the answer")
        assert port.read() == b"!"
    with pytest.raises(PortError, match="COM99 cannot be opened"):
        ComPort(Address("COM99"), LineSettings())


@pytest.mark.parametrize("system", ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"])
def test_the_workstation_install_resolves_to_wheels(system):
    resolve = ["pip", "compile", "pyproject.toml", "--extra=train", "--only-binary=:all:", "--python-platform", system]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    pins = subprocess.check_output([sys.executable, "-m", "uv", *resolve], cwd=PROJECT, env=environment, text=True)
    assert ("\nxgboost==" in pins, "\npsutil==" in pins) == (True, "windows" in system)
