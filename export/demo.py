"""`roadwatch demo`: the commands that a user would type, on a simulated vehicle, with the daemon's records narrated."""

import contextlib
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from edge.api import score_logs
from edge.cli import roadwatch
from export.office.children import ROADWATCH
from export.office.demo import run_office_demo
from firmware_bridge.emulator import simulation
from firmware_bridge.emulator.truck import write_faulty_log, write_fleet
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.platforms import is_linux
from firmware_bridge.profiles import load_profile

_KEPT_NAMES = ("logs", "models", "demo.bundle", "fleet")
_PREPARATION = (
    "train methane logs/survey.dat -o models/methane",
    "train aps logs/workshop.csv -o models/aps",
    "train sensors logs/engine.csv -o models/sensors",
    "export models/methane models/aps models/sensors -o demo.bundle --version demo",
)
_FRAMES = round(simulation.DRIVE_S / simulation.PERIOD_S)
_STATUS_EVERY_FRAMES = 60
_POLLED_FRAMES = round((simulation.PLUME_S[1] + 10) / simulation.PERIOD_S)
_BUS_FRAMES = 150  # The daemon writes one frame a second for a bus, and a leak takes two minutes to measure.
_ALARMS = ("plume_started", "fault_raised", "trouble_code")
_WITH_YOUR_OWN = """\
  roadwatch map survey.dat -o leaks.html                 # Methane needs no training
  roadwatch score truck.log --summary                    # Nor do trouble codes and the air brakes' checks
  roadwatch train methane survey.dat -o models/methane   # A bundle watches only what it has a model for
  roadwatch train aps workshop.csv -o models/aps
  roadwatch train sensors healthy.csv -o models/sensors
  roadwatch export models/* -o fleet.bundle
  roadwatch probe /dev/ttyUSB0 --ask > config.toml       # Finds a device's settings
  roadwatch run --config config.toml --state state --bundle fleet.bundle --print"""
_WALKS = """\
  docs/walk-survey.md   A methane survey
  docs/walk-fleet.md    A truck fleet
  docs/walk-bench.md    A firmware bench"""

Record = dict[str, Any]


def run_demo(folder: Path, drive_seconds: float) -> None:
    """Work in `folder`. Raises RoadwatchError if that would overwrite anything, or if a fault goes uncaught."""
    if taken := [name for name in _KEPT_NAMES if (folder / name).exists()]:
        raise RoadwatchError(f"{folder / taken[0]} exists already. Give --keep a new folder.")
    _heading("1. Simulating a vehicle. All of this data is simulated, and says nothing about accuracy on real data.")
    simulation.write_logs(folder / "logs")
    write_faulty_log(folder / "logs/truck.log", duration_s=180)
    with contextlib.chdir(folder):
        _heading("2. Training three models, and exporting them to ONNX")
        for command in _PREPARATION:
            _show(shlex.split(command))
            roadwatch.main(shlex.split(command), standalone_mode=False)

        if is_linux():
            _run_live(drive_seconds)
        else:
            _heading("3 to 5. The daemon needs Linux, so here the drive and a truck's bus are scored from their logs")
            _narrate(score_logs("logs/drive.csv", "demo.bundle"), expected={"methane", "aps", "sensors"})
            _narrate(score_logs("logs/truck.log"), expected={"air", "codes"})
    _heading("6. That was simulated data. To do the same with your own logs and devices:")
    click.echo(_WITH_YOUR_OWN)


def _run_live(drive_seconds: float) -> None:
    _heading(f"3. Playing a {simulation.DRIVE_S // 60}-minute drive over a serial line into the daemon")
    rate_hz = _FRAMES / drive_seconds if drive_seconds else 0
    drive = _play(f"logs/drive.csv --rate {rate_hz:.4g}", f"--format csv --bundle demo.bundle --frames {_FRAMES}")
    _narrate(drive, expected={"methane", "aps", "sensors"})

    _heading("4. Polling a Picarro analyser, which speaks only when asked. This needs no model.")
    polling = f"--device picarro --columns {','.join(load_profile('picarro').stock_columns)}"
    replies = _play("logs/drive.csv --device picarro --rate 0", f"{polling} --frames {_POLLED_FRAMES}")
    _narrate(replies, expected={"methane"})

    _heading("5. Listening to a truck's J1939 bus through a serial CAN adapter. This needs none either.")
    bus = _play("logs/truck.log --rate 0", f"--device j1939 --frames {_BUS_FRAMES}")
    _narrate(bus, expected={"air", "codes"})


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _show(arguments: list[str]) -> None:
    click.secho(f"$ roadwatch {shlex.join(arguments)}", fg="cyan")


def _play(emulator_arguments: str, daemon_arguments: str) -> Iterator[Record]:
    """Run the real emulator and the real daemon, and yield the daemon's records."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as processes:
        emulate = ["emulate", *emulator_arguments.split(), "--link", f"{scratch}/port"]
        run = ["run", "--port", f"{scratch}/port", *daemon_arguments.split(), "--state", f"{scratch}/state", "--print"]
        errors = processes.enter_context(Path(scratch, "stderr").open("w+"))
        for arguments in (emulate, run):
            _show(arguments)
            command = [*ROADWATCH, *arguments]
            process = processes.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors))
            processes.callback(process.terminate)
        assert process.stdout is not None
        yield from map(msgspec.json.decode, process.stdout)
        if process.wait():
            errors.seek(0)
            raise RoadwatchError(f"The demo's daemon failed:\n{errors.read()}")


def _narrate(records: Iterable[Record], expected: set[str]) -> None:
    """Print events as they happen. Raises RoadwatchError unless each of the `expected` monitors raises an alarm."""
    missed, start_s = set(expected), 0.0
    for record in records:
        start_s = start_s or record["time"] or 0
        if story := _story(record):
            minutes, seconds = divmod(round(record["time"] - start_s), 60)
            line = f"  {minutes}:{seconds:02}  {story}"
            if record["type"] == "frame":
                click.secho(line, dim=True)
            elif record["event"] in _ALARMS:
                click.secho(line, fg="red", bold=True)
                missed.discard(record["monitor"])
            else:
                click.secho(line, fg="yellow")
    if missed:
        raise RoadwatchError(f"The demo's daemon raised no alarm for {', '.join(sorted(missed))}.")


def _status(frame: Record) -> str:
    words = {True: "fault", False: "ok", None: "unknown"}
    methane = frame["methane"]
    return (
        f"methane {methane['level']} ({methane['ch4_ppm']:.2f} ppm), "
        f"air pressure {words[frame['aps']['fault']]}, sensors {words[frame['sensors']['fault']]}"
    )


def _story(record: Record) -> str | None:
    match record:
        case {"type": "frame", "seq": seq, "sensors": _} if seq % _STATUS_EVERY_FRAMES == 0:
            return _status(record)
        case {"phase": "close", "detail": detail}:
            return f"Over: {detail}"
        case {"phase": _, "severity": severity, "title": title, "detail": detail}:
            return f"{severity.upper()}: {title} – {detail}"
    return None


@click.command()
@click.option("--seconds", type=click.FloatRange(0, 3600), default=15, help="How long the drive plays. 0 is at once.")
@click.option(
    "--keep",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Leave the simulated logs, the models and the bundle here, to try other commands on.",
)
@click.option("--office", is_flag=True, help="Run an office with a few emulated vehicles instead, and print its link.")
def demo(seconds: float, keep: Path | None, office: bool) -> None:
    """Simulate a vehicle, train on it, and watch the daemon catch its faults.

    \b
    Example:
      roadwatch demo --keep playground
    """
    with tempfile.TemporaryDirectory() as scratch:
        if office:
            if not is_linux():
                raise RoadwatchError("The office's demo runs gateways, which need Linux. `roadwatch office` does not.")
            run_office_demo(keep or Path(scratch))
            return
        run_demo(keep or Path(scratch), seconds)
    if keep:
        write_fleet(keep / "fleet")
    where = f"in {keep}" if keep else "in the folder that `roadwatch demo --keep playground` leaves"
    _heading(f"7. Next, take a short walk. Its commands run {where}:")
    click.echo(_WALKS)
