"""`roadwatch train`: a group with a command for each kind of model."""

import click

from edge.cli import EntryPointGroup


@click.group(cls=EntryPointGroup, entry_point_group="roadwatch.trainers")
def train() -> None:
    """Fit a model, prove its ONNX graph, and write a model folder with a report.

    \b
    Example:
      roadwatch train sensors engine.csv -o models/sensors
    """
