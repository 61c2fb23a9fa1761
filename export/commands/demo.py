"""`roadwatch demo`: the main job, end to end, on simulated data."""

import tempfile
from pathlib import Path

import click

from export.demo import run_demo


@click.command()
@click.option("--seconds", type=click.FloatRange(0, 3600), default=15, help="How long the drive plays. 0 is at once.")
@click.option(
    "--keep",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Leave the simulated logs, the models and the bundle here, to try other commands on.",
)
def demo(seconds: float, keep: Path | None) -> None:
    """Simulate a vehicle, train on it, and watch the daemon catch three faults.

    \b
    Example:
      roadwatch demo --keep playground
    """
    with tempfile.TemporaryDirectory() as scratch:
        run_demo(keep or Path(scratch), seconds)
