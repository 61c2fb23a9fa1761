"""`roadwatch train`, and what its command for each kind of model shares: the options, and the last step."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import msgspec

from edge.bundle.manifest import RESERVED_NAMES
from edge.cli import EntryPointGroup
from edge.commands.options import jobs_option, log_options, logs_argument
from edge.monitors.kinds import AnySpec
from edge.recordings.recording import LogOptions
from edge.scoring.monitor import Name
from export.graphs.proof import ProvenGraph
from export.models.folder import REPORT_NAME, ConvertedModel, check_replaceable, write_model_folder
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.flags import PATH, Command
from training.report import ModelReport
from training.table import Table
from training.threads import limit_openmp

Decorator = Callable[[Command], Command]


@click.group(cls=EntryPointGroup, entry_point_group="roadwatch.trainers")
def train() -> None:
    """Fit a model, prove its ONNX graph, and write a model folder with a report.

    \b
    Example:
      roadwatch train sensors engine.csv -o models/sensors
    """


@dataclass(frozen=True)
class TrainingJob:
    """What every kind of model is told on the command line."""

    logs: tuple[Path, ...]
    options: LogOptions
    output: Path
    name: str
    seed: int
    compare: bool

    def __post_init__(self) -> None:
        limit_openmp()  # By now `--jobs` has been read, and the command has imported its libraries.

    def finish(self, spec: AnySpec, graphs: Mapping[str, ProvenGraph], report: ModelReport, table: Table) -> None:
        """Write the model folder, and print the report's summary."""
        write_model(self.output, spec, graphs, report, table, {"seed": str(self.seed)})
        print_summary(self.output, report)


class NumberRange(click.FloatRange):
    """`click.FloatRange` lets NaN through, as it is neither under nor over any limit. This refuses it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("give a number", param, ctx)
        return float(number)


def split_names(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str]:
    """Split an option's value `A,B` into its names, as a click callback."""
    return [name for part in (text or "").split(",") if (name := part.strip())]


def _checked_folder(_context: click.Context, _option: click.Parameter, folder: Path) -> Path:
    check_replaceable(folder)  # A bad folder is refused before the long work of training.
    return folder


def checked_name(name: str) -> str:
    """Raises RoadwatchError unless a model can have this name."""
    try:
        if msgspec.convert(name, Name) not in RESERVED_NAMES:
            return name
    except msgspec.ValidationError:
        pass
    raise RoadwatchError(
        f"A model cannot be named {name!r}. Give --name letters, digits, - and _, starting with a letter, "
        f"and not {', '.join(RESERVED_NAMES)}."
    )


def options_as(argument: str, kind: type, *options: Decorator) -> Decorator:
    """Add the options to a command, which gets their values as one `argument`. They are named as `kind`'s fields."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in kind.__annotations__}
            command(**arguments, **{argument: kind(**values)})

        decorated: Command = gathered
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def folder_options(default_name: str) -> Decorator:
    """Give a command `output`, `name` and `options: LogOptions`."""
    name = click.option(
        "--name",
        default=default_name,
        callback=lambda *given: checked_name(given[-1]),
        help="Its key in frame records.",
    )
    output = click.option(
        "-o", "--output", type=PATH, required=True, callback=_checked_folder, help="The model folder to write."
    )
    return lambda command: output(name(log_options(command)))


def trainer_options(default_name: str) -> Decorator:
    """Give a command the options that every kind of model takes, as one argument, `job: TrainingJob`."""
    compare = click.option(
        "--compare", is_flag=True, help="Also run the paper's full study, and report it beside this."
    )
    seed = click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="Fixes every random choice.")
    return options_as("job", TrainingJob, logs_argument, seed, compare, jobs_option, folder_options(default_name))


def write_model(
    output: Path,
    spec: AnySpec,
    graphs: Mapping[str, ProvenGraph],
    report: ModelReport,
    table: Table,
    origin: Mapping[str, str],
) -> None:
    """Write the model folder and its report. `origin` adds entries to the model's provenance."""
    provenance = {"rows": str(len(table)), "data_sha256": table.digest(), **origin}
    provenance |= {package: version(package) for package in ("roadwatch", "scikit-learn", "onnxruntime")}
    if graphs:
        rows_proved = sum(graph.rows_proved for graph in graphs.values())
        report.key_figures.append(
            f"The ONNX export agrees with the trained model on {rows_proved:,} real and edge-case rows."
        )
    write_model_folder(output, ConvertedModel.of(spec, graphs, provenance), report.html())


def print_summary(output: Path, report: ModelReport) -> None:
    is_refused = any(decision.stance == "no" for decision in report.decisions[:1])
    step = "mend what the report names, and train again" if is_refused else f"roadwatch export {output} -o BUNDLE"
    click.echo(f"{report.summary()}\nReport: {output / REPORT_NAME}\nNext: {step}")
