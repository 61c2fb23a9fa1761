"""`roadwatch demo --office`: a real office, with emulated trucks and a survey van."""

import contextlib
import random
import signal
import subprocess
from pathlib import Path

import click

from edge.cli import roadwatch
from export.office.children import ROADWATCH, running
from firmware_bridge.emulator import simulation
from firmware_bridge.emulator.truck import Truck, driving, parked, write_faulty_log
from firmware_bridge.errors import RoadwatchError

_VEHICLES = {"truck-1": "sound.log", "truck-2": "faulty.log", "truck-3": "sound.log", "van-1": "drive.csv"}
_TIMES_AS_FAST = "10"


def run_office_demo(folder: Path) -> None:
    """Work in `folder` until it is interrupted. Raises RoadwatchError."""
    if taken := [name for name in ("logs", "repo", "keys", *_VEHICLES) if (folder / name).exists()]:
        raise RoadwatchError(f"{folder / taken[0]} exists already. Give --keep a new folder.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    simulation.write_logs(folder / "logs")
    write_faulty_log(folder / "logs/faulty.log", duration_s=300)
    (folder / "logs/sound.log").write_bytes(b"".join(Truck().frames([*parked(135), *driving(3000, random.Random(0))])))
    with contextlib.chdir(folder), contextlib.ExitStack() as processes, contextlib.suppress(KeyboardInterrupt):

        def start(*arguments: str) -> subprocess.Popen[str]:
            command = [*ROADWATCH, *arguments]
            return processes.enter_context(running(command, stdout=subprocess.PIPE, stderr=errors, text=True))

        errors = processes.enter_context(Path("logs/messages.txt").open("w"))
        _quietly("fleet", "init", "repo", "--keys", "keys")
        office = start("office", "repo", "--listen", "127.0.0.1:0")
        if not (link := office.stdout and office.stdout.readline()):
            raise RoadwatchError(f"The office did not start. {Path(errors.name).read_text()}")
        _quietly("fleet", "renew", "repo", "--keys", "keys")
        for name, log in _VEHICLES.items():
            _quietly("fleet", "enrol", "repo", name, "-o", f"{name}.enrolment")
            Path(name).mkdir()
            device = 'format = "csv"' if log.endswith(".csv") else 'device = "j1939"'
            Path(name, "config.toml").write_text(f'state = "state"\n[sources.main]\nport = "port"\n{device}\n')
            _quietly("setup", f"{name}.enrolment", "--config", f"{name}/config.toml")
            start("emulate", f"logs/{log}", "--link", f"{name}/port", "--speed", _TIMES_AS_FAST, "--loop")
            start("run", "--config", f"{name}/config.toml")
        click.echo("Three trucks and a survey van are on the road. All of their data is simulated.")
        click.echo(f"{link}truck-2 will lose its brake air, and van-1 will meet a gas leak. Press Ctrl-C to stop.")
        office.wait()


def _quietly(*arguments: str) -> None:
    with contextlib.redirect_stdout(None):
        roadwatch.main(arguments, standalone_mode=False)
