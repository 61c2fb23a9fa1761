"""Programs that the office keeps running. They end with it, even if it is killed."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

ROADWATCH = (sys.executable, "-P", "-m", "edge")
# Only Linux can tie a child's life to its parent's, but every system closes the pipes of a process that was killed.
_WATCHDOG = "import os, signal, sys; sys.stdin.read() or os.kill(int(sys.argv[1]), signal.SIGTERM)"

log = logging.getLogger(__name__)


@contextmanager
def running(command: Sequence[str | Path], **options: Any) -> Iterator[Popen[Any]]:
    """Run a program until the block ends or this process dies. The options are those of `Popen`."""
    with Popen(command, stdin=DEVNULL, start_new_session=True, **options) as process:
        watch = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(process.pid)]
        watchdog = None
        try:
            watchdog = Popen(watch, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
            yield process
        finally:
            process.terminate()
            if watchdog:
                watchdog.communicate(b"dismissed")


class Child:
    def __init__(self, name: str, command: Sequence[str | Path], folder: Path | None = None) -> None:
        self._name, self._command, self._folder, self._running = name, command, folder, ExitStack()
        self.process: Popen[bytes] | None = None

    def keep_running(self) -> None:
        if self.process and self.process.poll() is not None:
            log.warning(f"The {self._name} ended with code {self.process.returncode}, and is started again.")
            self.stop()
        if not self.process:
            self.process = self._running.enter_context(running(self._command, cwd=self._folder, stdout=DEVNULL))

    def stop(self) -> None:
        self._running.close()
        self.process = None
