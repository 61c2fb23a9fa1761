"""What a bundle adds to a process's memory, found by running it in a child process that can safely fail."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from edge.bundle.loaded import load_bundle
from edge.bundle.manifest import BundleError
from edge.scoring.monitor import ModelSpec
from edge.scoring.pipeline import MAX_BLOCK_ROWS, Pipeline
from edge.scoring.runtime import EMPTY_GRAPH, Graph
from edge.system.memory import cap_growth, peak_resident_mib
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import ArrayCells, Block, Layout

TRIAL_TIMEOUT_S = 120
_SLACK_MIB = 32  # Address space that is reserved and never touched counts against the cap too.
_OUT_OF_MEMORY = ("bad_alloc", "MemoryError", "allocate")


def trial_block(spec: ModelSpec, rows: int) -> Block:
    """Make up frames that hold all of a model's channels, a second apart."""
    values = np.random.default_rng(0).normal(2.0, 0.01, (rows, len(spec.channels)))
    return Block(Layout("csv", spec.channels), range(rows), np.arange(rows, dtype=float).tolist(), ArrayCells(values))


def measure_bundle_mib(path: Path, limit_mib: float | None = None) -> float:
    """Return the peak that loading the bundle and scoring full blocks adds. The child is stopped well past `limit_mib`.

    Raises BundleError if the bundle is refused, fails, hangs or is stopped.
    """
    command = [sys.executable, "-P", "-m", "edge.bundle.measure", str(path), str(limit_mib or 0)]
    try:
        child = subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=TRIAL_TIMEOUT_S,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
    except subprocess.TimeoutExpired as error:
        raise BundleError(
            f"Bundle {path.name} is refused: it did not finish a trial in {TRIAL_TIMEOUT_S} s."
        ) from error
    if child.returncode == 0:
        return float(child.stdout)
    if limit_mib and (child.returncode < 0 or any(sign in child.stderr for sign in _OUT_OF_MEMORY)):
        raise BundleError(
            f"Bundle {path.name} is refused: it needs more than the {limit_mib:.1f} MiB of memory allowed."
        )
    last_line = (child.stderr.strip() or f"it ended with status {child.returncode}").splitlines()[-1]
    raise BundleError(
        last_line if last_line.startswith("Bundle ") else f"Bundle {path.name} fails a trial: {last_line}"
    )


def _trial(path: Path, limit_mib: float) -> float:
    # onnxruntime's first session and numpy's generator are no part of the bundle's cost.
    Graph(EMPTY_GRAPH).run(np.random.default_rng(0).random(1, np.float32))
    idle_mib = peak_resident_mib()
    if limit_mib:
        cap_growth(2 * limit_mib + _SLACK_MIB)
    pipeline = Pipeline(load_bundle(path))
    for model in pipeline.bundle.models:
        block = trial_block(model.spec, MAX_BLOCK_ROWS + 1)
        pipeline.score(model.spec.name, block)
    return peak_resident_mib() - idle_mib


if __name__ == "__main__":
    try:
        print(_trial(Path(sys.argv[1]), float(sys.argv[2])))
    except RoadwatchError as refusal:
        sys.exit(" ".join(str(refusal).split()))
