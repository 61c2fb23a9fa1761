import fcntl
import os

import pytest
from hypothesis import HealthCheck, settings

import edge  # noqa: F401  (turns onnxruntime's telemetry off before any test imports it)
from firmware_bridge.errors import say_once
from tests import warm_start
from tests.support import roadwatch

# Tests run side by side, and thread pools that spin would starve them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# They start a thousand commands, each of which would otherwise compile its modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
warm_start.commands |= {"train", "import", "export", "evaluate"}

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def nothing_said_yet():
    say_once.cache_clear()


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """`built_once(name, build)` is a folder that `build(folder)` has filled, once for all workers. Only read it."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def folder_of(name, build):
        folder, done = root / f"built-{name}", root / f"built-{name}.done"
        with (root / f"built-{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                folder.mkdir(exist_ok=True)
                build(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def demo_folder(built_once):
    """What `roadwatch demo --keep` leaves: logs/, models/ and demo.bundle, and what it printed, in stdout.txt."""

    def run_demo(folder):
        (folder / "stdout.txt").write_text(roadwatch("demo", "--keep", folder, "--seconds", 0).stdout)

    return built_once("demo", run_demo)
