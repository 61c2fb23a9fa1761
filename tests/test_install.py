"""The package as users get it: from a wheel or a git URL, into a new environment, outside the checkout."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from tests.support import PROJECT, assert_same_records, json_lines, program, roadwatch

TRAINING_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "onnx", "scipy", "matplotlib", "pandas")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, requirement, with_uv=False):
    """Put `requirement` in an environment, in place of any roadwatch there. Returns the folder of its programs."""
    venv.create(folder, symlinks=True)
    python = "--python", folder / "bin/python"
    pip = sys.executable, "-m", "pip", *python
    if (folder / "bin/roadwatch").exists():
        run(*pip, "uninstall", "--yes", "roadwatch")
    if with_uv:
        run(sys.executable, "-m", "uv", "pip", "install", *python, requirement)
    else:
        run(*pip, "install", "--no-compile", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(built_once):
    (path,) = built_once("wheel", lambda folder: run(sys.executable, "-m", "build", "--outdir", folder, PROJECT)).glob(
        "*.whl"
    )
    return path


@pytest.fixture(params=["wheel", "git"])
def source(request):
    return request.getfixturevalue("wheel").as_uri() if request.param == "wheel" else git_url()


def git_url():
    program("git")
    if not (PROJECT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    return f"git+file://localhost{PROJECT}"  # Older pips refuse a URL with no host.


def test_the_gateway_install_runs_a_bundle_with_no_training_library_and_no_telemetry(source, demo_folder, tmp_path):
    programs, home = install(tmp_path / "venv", f"roadwatch @ {source}"), tmp_path / "home"
    home.mkdir()
    as_user = {"cwd": tmp_path, "env": {"HOME": str(home), "PATH": os.defpath}}
    found = f"import importlib.util as u; print([n for n in {TRAINING_LIBRARIES} if u.find_spec(n)])"
    assert run(programs / "python", "-c", found, **as_user) == "[]\n"

    arguments = ("score", demo_folder / "logs/drive.csv", "--bundle", demo_folder / "demo.bundle")
    records = json_lines(run(programs / "roadwatch", *arguments, **as_user))
    assert_same_records(records, json_lines(roadwatch(*arguments).stdout))
    assert list(home.iterdir()) == []

    assert "score" in run(programs / "roadwatch", "--help", **as_user)
    for command in (
        "demo",
        "train aps x.csv -o m",
        "export m -o b",
        "evaluate b x",
        "map x -o m.html",
        "fleet init r --keys k",
    ):
        done = subprocess.run([programs / "roadwatch", *command.split()], capture_output=True, text=True, **as_user)
        assert (done.returncode, ".[train]" in done.stderr, "Traceback" in done.stderr) == (1, True, False), command

    run(programs / "roadwatch", "systemd", "units", **as_user)
    run(programs / "roadwatch", "firmware", "encoder", **as_user)
    assert list(tmp_path.glob("units/*.service"))
    assert list(tmp_path.glob("encoder/**/*.c"))
    assert list(tmp_path.glob("venv/**/edge/bench/**/*.toml"))


def test_the_workstation_install_runs_the_demo(wheel, tmp_path):
    """The wheel and then the git URL go in one environment, whose libraries uv unpacks five times as fast as pip."""
    for source, with_uv in ((wheel.as_uri, True), (git_url, False)):
        programs = install(tmp_path / "venv", f"roadwatch[train] @ {source()}", with_uv)
        assert "sensor fault" in run(programs / "roadwatch", "demo", "--seconds", 0, cwd=tmp_path)
    shutil.rmtree(tmp_path / "venv")
