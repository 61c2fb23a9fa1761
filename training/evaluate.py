"""`roadwatch evaluate`: how good a bundle is on logs, scored by the gateway's own pipeline."""

import importlib
import logging
from pathlib import Path

import click

from edge.bundle.loaded import load_bundle
from edge.commands.options import log_options, logs_argument
from edge.monitors.kinds import RULE_KINDS
from edge.recordings.recording import LogOptions
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import check_not_an_input, write_file
from firmware_bridge.flags import PATH
from training.report import ModelReport

log = logging.getLogger(__name__)


@click.command()
@click.argument("bundle", type=PATH)
@logs_argument
@click.option("--model", "names", metavar="NAME", multiple=True, help="Only this model.  [default: all that can be]")
@click.option("-o", "--output", type=PATH, help="Also write the report as an HTML page.")
@log_options
def evaluate(
    bundle: Path, logs: tuple[Path, ...], names: tuple[str, ...], output: Path | None, options: LogOptions
) -> None:
    """Measure a bundle on labelled tables, or on healthy logs with injected faults.

    Use logs that the models were not trained on.

    \b
    Example:
      roadwatch evaluate fleet.bundle next_month.csv -o evaluation.html
    """
    models = {model.spec.name: model for model in load_bundle(bundle).models}
    if unknown := set(names) - set(models):
        raise RoadwatchError(f"{bundle} has no model named {min(unknown)!r}. It has {', '.join(models)}.")
    if output:
        check_not_an_input(output, [bundle, *logs])
    reports: list[ModelReport] = []
    passed_over = []
    for name in names or models:
        try:
            if (kind := models[name].spec.kind) in RULE_KINDS:
                raise RoadwatchError("Rules are not trained, so they cannot be evaluated. Try them with `score`.")
            evaluation = importlib.import_module(f"training.{kind}.evaluate")
            reports.append(evaluation.evaluate(models[name], logs, options))
        except RoadwatchError as error:
            if names or len(models) == 1:
                raise
            passed_over.append(f"{name}: {error}")
    if not reports:
        raise RoadwatchError("\n  ".join(["No model can be evaluated on these logs.", *passed_over]))
    for reason in passed_over:
        log.info(f"Not evaluated. {reason}")
    click.echo("\n\n".join(report.text() for report in reports))
    if output:
        write_file(output, ModelReport.combined(f"Evaluation of {bundle.name}", reports).html().encode())
