"""`roadwatch train sensors`."""

from functools import partial
from pathlib import Path
from typing import get_args

import click
from click.core import ParameterSource

from export.models.sensors.graph import convert_sensors
from export.models.train import NumberRange, TrainingJob, split_names, trainer_options
from firmware_bridge.channels import channel_of
from firmware_bridge.flags import PATH
from training.columns import log_columns
from training.sensors.fit import fit_default, fit_linear, fit_paper
from training.sensors.history import prepare
from training.sensors.logs import pair_bounds, read_sensors
from training.sensors.partial import MAX_VARIABLES, MIN_VARIABLES, IntervalForm, Intervals
from training.sensors.study import Method, study

_PAPER_OPTIONS = ("form", "tolerance_percent", "suffixes")


@click.command("sensors")
@trainer_options("sensors")
@click.option("--recipe", type=click.Choice(["residual", "paper"]), default="residual", help="Ours, or the paper's.")
@click.option(
    "--calibrate",
    metavar="LOG",
    type=PATH,
    multiple=True,
    help="Other healthy logs, to set the limits.  [default: the last 30% of the rows]",
)
@click.option("--columns", metavar="A,B", callback=split_names, help="The sensors.  [default: all that look like one]")
@click.option(
    "--intervals",
    "form",
    type=click.Choice(get_args(IntervalForm)),
    default="centre-radius",
    help="Paper: the form in which intervals enter the model.",
)
@click.option(
    "--tolerance",
    "tolerance_percent",
    metavar="PERCENT",
    type=NumberRange(0, 100, min_open=True),
    default=1.0,
    help="Paper: each interval's radius, as a share of the reading.",
)
@click.option(
    "--bounds",
    "suffixes",
    metavar="LOW,HIGH",
    callback=split_names,
    help="Paper: take intervals from pairs of columns with these endings, as in _min,_max.",
)
def train_sensors(
    *,
    job: TrainingJob,
    recipe: str,
    calibrate: tuple[Path, ...],
    columns: list[str],
    form: IntervalForm,
    tolerance_percent: float,
    suffixes: list[str],
) -> None:
    """Learn how healthy sensors move together, so as to name the one that stops agreeing.

    \b
    Example:
      roadwatch train sensors july.csv --calibrate august.csv -o models/sensors
    """
    _check_paper_options(recipe, job.compare, suffixes)
    wanted = [channel_of(column + suffix) for column in columns for suffix in suffixes or [""]]
    table = read_sensors(job.logs, job.options, wanted or None)
    variables: tuple[str, ...] = ()
    if suffixes:
        table, variables = pair_bounds(table, *suffixes)
    if wanted:
        log_columns(table.channels, {})
    history = prepare(table, read_sensors(calibrate, job.options, table.channels) if calibrate else None)

    intervals = Intervals(form, None if suffixes else tolerance_percent / 100)
    methods: dict[str, Method] = {
        "the default": partial(fit_default, seed=job.seed),
        "the paper's recipe": partial(fit_paper, seed=job.seed, intervals=intervals, variables=variables),
        "a linear model": partial(fit_linear, seed=job.seed),
    }
    chosen = "the paper's recipe" if recipe == "paper" else "the default"
    if not MIN_VARIABLES <= len(table.channels) <= MAX_VARIABLES and recipe != "paper":
        del methods["the paper's recipe"]
    methods = {chosen: methods[chosen], **(methods if job.compare else {})}

    calibrated = methods[chosen](history).calibrate(job.name)
    graphs = convert_sensors(calibrated, history.calibration.values)
    report = study(calibrated.spec, history, methods)
    job.finish(calibrated.spec, graphs, report, table)


def _check_paper_options(recipe: str, compare: bool, suffixes: list[str]) -> None:
    context = click.get_current_context()
    given = {name for name in _PAPER_OPTIONS if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    if recipe != "paper" and (suffixes or (given and not compare)):
        raise click.UsageError("--intervals, --tolerance and --bounds belong to --recipe paper.")
    if suffixes and (len(set(suffixes)) != 2 or len(suffixes) != 2):
        raise click.UsageError("--bounds takes two endings, as in --bounds _min,_max.")
    if suffixes and (compare or "tolerance_percent" in given):
        raise click.UsageError("--bounds gives intervals, so it goes with neither --tolerance nor --compare.")
