"""roadwatch and its peers as real processes, each at the end of its own pseudo-terminal."""

import os
import re
import select
import subprocess
import sys
import tempfile
import threading
import time
import tty
from itertools import islice
from pathlib import Path

from edge.scoring.runtime import EMPTY_GRAPH

OURS = str(Path(sys.executable).with_name("roadwatch"))
PEER = (sys.executable, "-P", str(Path(__file__).with_name("peer.py")))
ENVIRONMENT = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
ENVIRONMENT.pop("PYTHONUNBUFFERED", None)  # It would cost the peers a write for each frame, and flatter us.
NO_JOURNAL = "roadwatch, no journal"
_FRAME = b'{"type":"frame"'
_FLOOR = f"""
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession({EMPTY_GRAPH!r}, options).run(None, {{"x": numpy.zeros(1, "f")}})
print(flush=True)
input()
"""


def peak_mib(process):
    """None once it has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return found and int(found[1]) / 1024


def floor():
    """Seconds to start, and peak MiB, of Python with numpy and one empty onnxruntime session."""
    started_s = time.perf_counter()
    command = [sys.executable, "-P", "-c", _FLOOR]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT) as process:
        process.stdout.readline()
        measured = time.perf_counter() - started_s, peak_mib(process)
        process.communicate(b"\n")
    return measured


def score_file(command):
    """Seconds from start to end, and peak MiB, with the records thrown away."""
    started_s, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=ENVIRONMENT) as process:
        while now_mib := peak_mib(process):
            peak = now_mib
            time.sleep(0.005)
    assert process.returncode == 0, command
    return time.perf_counter() - started_s, peak


class OnALine:
    """A contender that has started and given its first record."""

    def __init__(self, name, folder, stream):
        self._scratch = tempfile.TemporaryDirectory(dir=folder)
        self._line, self._far_end = os.openpty()
        tty.setraw(self._far_end)
        port = os.ttyname(self._far_end)
        command = [*PEER, name, folder, stream.monitor, stream.encoding, port]
        if name.startswith("roadwatch"):
            command = [OURS, "run", "--port", port, "--format", stream.line_format, "--print"]
            command += ["--bundle", folder / "all.bundle"]
        # A daemon keeps a journal if its default state folder exists.
        environment = ENVIRONMENT | {"ROADWATCH_STATE": self._scratch.name + "/absent" * (name == NO_JOURNAL)}
        self._frames = iter(stream.frames)
        started_s = time.perf_counter()
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment)
        self._output, self._tail = self._process.stdout.fileno(), b""
        self._greet(stream.preamble)
        self.start_s = time.perf_counter() - started_s
        while select.select([self._output], [], [], 0.3)[0]:
            self._read_records()

    def _greet(self, preamble):
        """pyserial empties the port as it opens, so a frame goes again whenever the last has been taken."""
        while True:
            if not select.select([self._far_end], [], [], 0)[0]:
                self._write(preamble + next(self._frames))
            if select.select([self._output], [], [], 0.002)[0] and self._read_records():
                return

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.communicate()
        os.close(self._line)
        os.close(self._far_end)
        self._scratch.cleanup()

    def latency_s(self):
        """From a frame's last byte to its record."""
        frame = next(self._frames)
        started_s = time.perf_counter()
        self._write(frame)
        while not self._read_records():
            pass
        return time.perf_counter() - started_s

    def cpu_s_a_frame(self, most_frames):
        """Of all its threads, on a line that sends as fast as it is read."""
        frames = list(islice(self._frames, most_frames))
        writer = threading.Thread(target=self._write, args=[b"".join(frames)])
        before_s, records = self.cpu_s(), 0
        writer.start()
        while records < len(frames):
            records += self._read_records()
        writer.join()
        time.sleep(0.2)  # For the journal's queue.
        return (self.cpu_s() - before_s) / len(frames)

    def cpu_s(self):
        return time.clock_gettime(~self._process.pid << 3 | 2)  # As clock_getcpuclockid makes it.

    def send(self):
        """One frame, without waiting for its record."""
        self._write(next(self._frames))
        while select.select([self._output], [], [], 0)[0]:
            self._read_records()

    def peak_mib(self):
        return peak_mib(self._process)

    def _write(self, data):
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[os.write(self._line, unwritten) :]

    def _read_records(self):
        data = os.read(self._output, 65_536)
        assert data, "the contender ended"
        whole, _, self._tail = (self._tail + data).rpartition(b"\n")
        return whole.count(_FRAME)
