"""What tests everywhere share: the real command, the public data, system programs and endurance counts."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from random import SystemRandom

import pytest

from tests import warm_start

ROADWATCH = (sys.executable, "-m", "edge")
HANG_S = float(os.environ.get("HANG_S", "90"))
PROJECT = Path(__file__).parent.parent


def roadwatch(*arguments, check=True, **options):
    """Run the command to its end, in a process of its own."""
    words = list(map(str, arguments))
    if words[0] in warm_start.commands and options.keys() <= {"cwd"}:
        done = warm_start.run(words, **options)
    else:
        done = subprocess.run([*ROADWATCH, *words], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def refusal(*arguments, **options):
    """The message of a command that must fail."""
    done = roadwatch(*arguments, check=False, **options)
    assert done.returncode != 0, done.stdout
    return done.stderr


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def from_monitors(records):
    """Frames, then their events. A daemon's event waits for its sync, and so may trail the frame that raised it."""
    events = [record for record in records if record["type"] == "event" and record["monitor"]]
    return [record for record in records if record["type"] == "frame"] + events


@contextmanager
def daemon_on_a_line(log, line_format, folder):
    """Emulate a log, and give the arguments of a daemon that reads it, with its journal in `folder`/state."""
    port = folder / "port"
    emulator = subprocess.Popen([*ROADWATCH, "emulate", log, "--link", port, "--rate", "0", "--format", line_format])
    try:
        yield "run", "--port", port, "--format", line_format, "--state", folder / "state", "--print"
    finally:
        emulator.terminate()
        emulator.wait()


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def public_data(name):
    """A file or folder of the public data sets."""
    path = Path(os.environ.get("ROADWATCH_DATA", "data"), name).resolve()
    if not path.exists():
        skip_outside_ci(f"set ROADWATCH_DATA to a folder that holds {name}")
    return path


def program(name):
    """The path of a system program."""
    path = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if path is None:
        skip_outside_ci(f"{name} is not installed")
    return path


def free_port():
    """Below the ports that Linux hands out, so that no connection takes it while its server is stopped."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", SystemRandom().randrange(20_000, 32_768))) as probe:
            return probe.getsockname()[1]


def endurance(quick, soak):
    """A small count, or the full one under `make soak`."""
    return soak if os.environ.get("ROADWATCH_SOAK") else quick


def wait_until(condition, what, timeout_s=HANG_S):
    """The first true value of `condition()`. The timeout only stops a hang, and asserts nothing about speed."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def assert_same_records(got, expected, ignoring=()):
    """Decisions and events are equal, and numbers agree to the documented 1e-6."""

    def same(a, b):
        if isinstance(a, dict) and isinstance(b, dict):
            return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a if key not in ignoring)
        if isinstance(a, list) and isinstance(b, list):
            return len(a) == len(b) and all(map(same, a, b))
        if isinstance(a, float) and isinstance(b, float):
            return abs(a - b) <= 1e-6 * (1 if abs(a) > 1e8 else max(1, abs(a)))  # Times are not let off by their size.
        return a == b

    for one, other in zip(got, expected, strict=False):
        assert same(one, other), (one, other)
    assert len(got) == len(expected)
