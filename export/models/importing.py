"""`roadwatch import`: a model folder from a model that was trained elsewhere."""

from pathlib import Path

import click

from edge.monitors.aps import Costs
from edge.recordings.recording import LogOptions
from export.graphs.classifiers.files import read_classifier
from export.models.aps.command import cost_options, role_options
from export.models.aps.own_model import import_classifier
from export.models.train import folder_options, print_summary
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.flags import PATH
from training.aps.examples import ColumnRoles, read_examples


@click.group()
def import_model() -> None:
    """Make a model folder of a model that you trained yourself.

    \b
    Example:
      roadwatch import aps model.onnx --table workshop.csv -o models/aps
    """


@import_model.command("aps")
@click.argument("model_file", type=PATH)
@click.option(
    "--table", "tables", type=PATH, required=True, multiple=True, help="Labelled rows that it was not trained on."
)
@folder_options("aps")
@cost_options
@role_options
def import_aps(
    *,
    model_file: Path,
    tables: tuple[Path, ...],
    output: Path,
    name: str,
    options: LogOptions,
    costs: Costs,
    roles: ColumnRoles,
) -> None:
    """Flag air-pressure faults with your own ONNX classifier, or LightGBM or XGBoost model file.

    The table gives the order of the columns, unless the model names them, and the threshold that costs least.

    \b
    Example:
      roadwatch import aps lightgbm.txt --table workshop.csv -o models/aps --miss-cost 500
    """
    if model_file.resolve().is_relative_to(output.resolve()):
        raise RoadwatchError(f"Writing {output} would delete {model_file}, which lies in it. Give -o another folder.")
    classifier = read_classifier(model_file)
    examples = read_examples(tables, options, **roles)
    _, report = import_classifier(classifier, examples, output, name=name, costs=costs, roles=roles)
    print_summary(output, report)
