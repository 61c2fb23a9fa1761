"""The commands that make models, each in its own fork of a process that has their slow libraries loaded.

The docs' tests and the installs start the same commands cold.
"""

import multiprocessing
import os
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

from edge.cli import main

commands = set()  # Only the tests fill this in, since a benchmark must time a cold start.

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(["lightgbm", "onnx", "pytest", "sklearn.ensemble", "xgboost"])


def run(arguments, cwd="."):
    with TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = _server.Process(target=_command, args=(arguments, cwd, dict(os.environ), outputs))
        process.start()
        try:
            process.join()
        finally:
            process.kill()  # In case the test timed out.
        return CompletedProcess(arguments, process.exitcode, *map(Path.read_text, outputs))


def _command(arguments, cwd, environment, outputs):
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)  # The command's own workers start as they would for a user.
    sys.argv[1:] = arguments
    main()
