"""`roadwatch train aps`: the air-pressure fault flag, from a labelled table."""

from typing import get_args

import click

from edge.monitors.aps import ApsSpec, Costs, Library, RecipeName
from export.models.aps.graph import convert_aps
from export.models.train import NumberRange, TrainingJob, options_as, split_names, trainer_options
from training.aps.costs import MAX_COST
from training.aps.examples import ColumnRoles, read_training_examples
from training.aps.paper_recipe import GRID
from training.aps.report import training_report
from training.aps.study import DEFAULT_GRID_POINTS, Recipe, Study
from training.columns import log_columns

_COST = NumberRange(0, MAX_COST, min_open=True)
_WHY_UNUSED = {"cost": "the weakest counters", "paper": "too often missing"}

cost_options = options_as(
    "costs",
    Costs,
    click.option("--check-cost", "check", type=_COST, default=10, help="The cost of a needless check."),
    click.option("--miss-cost", "miss", type=_COST, default=500, help="The cost of a missed fault."),
    click.option(
        "--fault-rate",
        type=NumberRange(0, 1, min_open=True, max_open=True),
        help="The share of the fleet's rows that are faults, such as 0.017.  [default: the table's own]",
    ),
)
role_options = options_as(
    "roles",
    ColumnRoles,
    click.option("--label", metavar="COLUMN", default="class", help="The column of labels."),
    click.option("--positive", metavar="LABEL", default="pos", help="The label that marks a fault."),
    click.option("--exclude", metavar="A,B", callback=split_names, help="Columns that are no counters."),
    click.option(
        "--group",
        metavar="COLUMN",
        help="The column that names each row's truck.  [default: one named like truck_id or VIN]",
    ),
)


@click.command("aps")
@trainer_options("aps")
@cost_options
@role_options
@click.option("--recipe", "recipe_name", type=click.Choice(get_args(RecipeName)), default="cost", help="How to train.")
@click.option("--library", type=click.Choice(get_args(Library)), default="lightgbm", help="What grows the trees.")
@click.option(
    "--grid-search", is_flag=True, help="With --recipe paper, search the paper's grid for LightGBM's settings."
)
@click.option(
    "--grid-points",
    type=click.IntRange(1, len(GRID)),
    default=DEFAULT_GRID_POINTS,
    help="How many of the grid's settings --grid-search and --compare try.",
)
def train_aps(
    *,
    job: TrainingJob,
    costs: Costs,
    roles: ColumnRoles,
    recipe_name: RecipeName,
    library: Library,
    grid_search: bool,
    grid_points: int,
) -> None:
    """Learn to flag air-pressure faults from tables of truck counters, a labelled row for each workshop visit.

    \b
    Example:
      roadwatch train aps workshop.csv -o models/aps --check-cost 10 --miss-cost 500
    """
    if grid_search and (recipe_name, library) != ("paper", "lightgbm"):
        raise click.UsageError(
            "--grid-search searches the paper's LightGBM settings. Use it with --recipe paper alone."
        )
    examples = read_training_examples(job.logs, job.options, **roles)
    examples, false_alarms = examples.without_clips()
    table = examples.table

    study = Study(table.values, examples.faulty, costs, job.seed, examples.trucks, false_alarms)
    trained = study.train(Recipe(recipe_name, library, grid_points if grid_search else 0))
    channels = tuple(table.channels[column] for column in trained.classifier.columns)
    unused = {channel: _WHY_UNUSED[recipe_name] for channel in table.channels if channel not in channels}
    log_columns(channels, {**examples.left_out, **unused})
    graphs = convert_aps(trained.classifier, table.values)
    report = training_report(examples, trained, costs, study.compare(grid_points, trained) if job.compare else None)
    spec = ApsSpec(
        name=job.name,
        channels=channels,
        recipe=recipe_name,
        library=library,
        threshold=trained.threshold,
        max_missing=trained.max_missing,
        costs=costs,
        label=roles["label"],
        positive=roles["positive"],
    )
    job.finish(spec, graphs, report, table)
