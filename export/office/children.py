"""Programs that the office keeps running. They end with it, even if it is killed."""

import logging
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ROADWATCH = (sys.executable, "-P", "-m", "edge")
WITH_PARENT = ("setpriv", "--pdeathsig", "TERM") if sys.platform == "linux" else ()

log = logging.getLogger(__name__)


class Child:
    def __init__(self, name: str, command: Sequence[str | Path], folder: Path | None = None) -> None:
        self._name, self._command, self._folder = name, [*WITH_PARENT, *command], folder
        self.process: subprocess.Popen[bytes] | None = None

    def keep_running(self) -> None:
        """Call this from a thread that lasts, since Linux ends the child with the thread that started it."""
        if self.process and self.process.poll() is not None:
            log.warning(f"The {self._name} ended with code {self.process.returncode}, and is started again.")
        if self.process is None or self.process.returncode is not None:
            quiet = subprocess.DEVNULL
            self.process = subprocess.Popen(
                self._command, cwd=self._folder, stdin=quiet, stdout=quiet, start_new_session=True
            )

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()
