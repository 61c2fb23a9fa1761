"""`roadwatch train methane`."""

import click

from edge.bundle.budget import bundle_allowance_mib
from edge.commands.options import memory_budget_option
from edge.monitors.methane.monitor import FOE_GRAPH, FoeClassifier, MethaneSpec
from export.models.methane.graph import estimated_memory_mib, prove_foe_graph
from export.models.train import TrainingJob, trainer_options
from training.columns import columns_beside, log_columns
from training.methane.classifiers import CLASSIFIERS
from training.methane.level import clean_air_ppm, fit_level_rule
from training.methane.report import training_report
from training.methane.selection import choose_model
from training.methane.study import run_study
from training.methane.survey import read_survey

SHARE_OF_BUNDLE_MEMORY = 2 / 3
"""The methane model may take this share, which leaves the rest for the air-pressure and sensor models."""


@click.command()
@trainer_options("methane")
@click.option("--classifier", type=click.Choice(CLASSIFIERS), default="xgboost", help="What gives foe_level.")
@memory_budget_option
def train_methane(*, job: TrainingJob, classifier: str, memory_budget_mib: float) -> None:
    """Fit the site's clean air for `level`, and the F-OE classifier for `foe_level`, on survey logs.

    \b
    Example:
      roadwatch train methane surveys/ -o models/methane
    """
    survey = read_survey(job.logs, job.options, job.seed)
    taken = survey.table.channels
    log_columns(taken, dict.fromkeys(columns_beside(taken, job.logs, job.options), "no input of foe_level"))
    rule = fit_level_rule(clean_air_ppm(survey.table.values[:, 0]))
    allowance_mib = SHARE_OF_BUNDLE_MEMORY * bundle_allowance_mib(memory_budget_mib)
    deployed = choose_model(survey, CLASSIFIERS[classifier], job.seed, allowance_mib, estimated_memory_mib)
    graph = prove_foe_graph(deployed.fitted, survey.values)
    report = training_report(survey, rule, deployed, run_study(survey, job.seed) if job.compare else None)
    foe = FoeClassifier(deployed.description, survey.class_cuts_ppm)
    spec = MethaneSpec(name=job.name, channels=survey.table.channels, level=rule, classifier=foe)
    job.finish(spec, {FOE_GRAPH: graph}, report, survey.table)
