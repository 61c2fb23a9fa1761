"""The report of `train methane`, and the parts of it that `evaluate` shares."""

from collections import Counter

import numpy as np

from edge.monitors.methane.level import LevelRule
from edge.monitors.methane.verdict import FOE_LEVELS
from training.methane import plots
from training.methane.factors import FactorAnalysis
from training.methane.level import (
    ADDED_PLUME_ROWS,
    MAX_CLEAN_AIR_PPM,
    Drive,
    clean_air_ppm,
    drive,
    level_alone,
    measure_sensitivity,
)
from training.methane.scoring import MEASURES, UNSEEN_FOLDS, Outcome
from training.methane.selection import Deployed
from training.methane.study import Study
from training.methane.survey import PAPER_ENVIRONMENT, Survey
from training.report import Report
from training.table import Table

_LOADINGS_SHOWN_FROM = 0.3
_LOW_KMO = 0.5


def training_report(survey: Survey, rule: LevelRule, deployed: Deployed, study: Study | None) -> Report:
    report = Report("Methane model")
    as_logged = drive(level_alone(rule), survey.table.columns([0]))
    _add_clean_air(report, survey, rule)
    add_level(report, rule, survey.table, as_logged)
    _add_classifier_verdict(report, survey, deployed)
    _add_classifier(report, survey, deployed)
    _add_factors(report, survey)
    if study:
        _add_study(report, survey, study)
    return report


def add_level(report: Report, rule: LevelRule, table: Table, as_logged: Drive) -> None:
    frames = Counter(verdict.level for verdict in as_logged.verdicts)
    plumes = Counter(plume.level for plume in as_logged.plumes)
    highest = f", up to {max(plume.max_ch4_ppm for plume in as_logged.plumes):.2f} ppm" if plumes else ""
    report.verdict.append(
        f"`level` raises the alarms. Plumes in these {len(table):,} frames: {plumes.total():,} "
        f"({plumes['high']:,} high){highest}."
    )
    report.heading("level, which raises the alarms")
    report.paragraph(
        f"A frame is medium above {rule.medium_ratio:g} times the running background, and high from "
        f"{rule.high_enhancement_ppm:g} ppm above it. These are survey levels, not an explosion alarm."
    )
    plots.plot_trace(report, as_logged)
    report.table(
        ("level", "Frames", "Plumes"),
        [(level, f"{frames[level]:,}", plumes[level] or "") for level in (*FOE_LEVELS, "unknown")],
    )
    report.paragraph(f"Plumes {ADDED_PLUME_ROWS} frames wide were then added where the level had been low:")
    report.table(
        ("Added peak", "Reported", "Reported as high"),
        [
            (f"{result.peak_ppm:g} ppm", f"{result.reported:.0%}", f"{result.high:.0%}")
            for result in measure_sensitivity(rule, table, as_logged)
        ],
    )


def _add_clean_air(report: Report, survey: Survey, rule: LevelRule) -> None:
    clean_ppm = clean_air_ppm(survey.table.values[:, 0])
    found = f"Clean air here is {clean_ppm:.2f} ppm"
    if clean_ppm > MAX_CLEAN_AIR_PPM:
        found = f"The median CH4 of {clean_ppm:.2f} ppm is not clean air and was not learnt"
    report.verdict.append(
        f"{found}, so the background is capped at {rule.max_background_ppm:.2f} ppm "
        f"({rule.max_starting_background_ppm:.2f} for the first {rule.starting_s:g} s)."
    )


def _add_classifier_verdict(report: Report, survey: Survey, deployed: Deployed) -> None:
    at_random, unseen = deployed.on_random_split.accuracy, deployed.on_unseen_periods
    paper = deployed.paper_size_on_random_split.accuracy
    why = (
        "largest size that fits the memory budget"
        if deployed.limited_by_memory
        else "smallest within a point of the best"
    )
    report.verdict += [
        f"`foe_level` comes from {deployed.description} (about {deployed.memory_mib:.1f} MiB), the {why}.",
        f"On the paper's random split it is right on {at_random:.1%} of rows. A model of the paper's size scores "
        f"{paper.value:.1%}, so the accuracy given up is {100 * max(paper.value - at_random.value, 0):.1f} points.",
        f"On unseen {survey.period_name} it is right on {unseen.accuracy:.1%}; always giving the commonest class "
        f"scores {unseen.majority_share:.1%}.",
        "Its labels are bands of CH4, which is also one of its inputs, so it raises no alarms.",
    ]
    if not survey.spans_days:
        report.verdict.append(
            "The logs do not span several days, so stretches of them were held out instead. Expect less on a new day."
        )
    environment = survey.table.channels[1:]
    if (of_paper := len(set(environment) & set(PAPER_ENVIRONMENT))) < len(PAPER_ENVIRONMENT):
        inputs = ", ".join(channel.name for channel in environment) or "nothing else"
        report.verdict.append(
            f"The logs give {of_paper} of the paper's {len(PAPER_ENVIRONMENT)} environment columns. "
            f"It reads CH4 and {inputs}."
        )


def _add_classifier(report: Report, survey: Survey, deployed: Deployed) -> None:
    medium_ppm, high_ppm = survey.class_cuts_ppm
    counts = ", ".join(f"{count:,} {FOE_LEVELS[index]}" for index, count in enumerate(np.bincount(survey.labels)))
    unseen = f"unseen {survey.period_name}"
    report.heading("foe_level, the paper's classifier")
    report.paragraph(
        f"The {len(survey.labels):,} complete rows are model-labelled, by k-means on log10 of CH4's ordinal code: "
        f"medium from {medium_ppm:.3f} ppm and high from {high_ppm:.3f} ppm ({counts}). The classes describe these "
        "logs' range of CH4, and need not have anything to do with leaks."
    )
    report.paragraph(
        "The random split puts neighbouring frames, which are nearly the same, on both sides, so its figures and its "
        f"narrow intervals flatter any model. For {unseen}, whole {survey.period_name} are dealt into up to "
        f"{UNSEEN_FOLDS} folds, all is fitted again without each fold, and the intervals resample {survey.period_name}."
    )
    outcomes: dict[str, Outcome] = {"random split": deployed.on_random_split, unseen: deployed.on_unseen_periods}
    rows = [("deployed", split, *outcome.measures()) for split, outcome in outcomes.items()]
    rows.append(("the paper's size", "random split", *deployed.paper_size_on_random_split.measures()))
    report.table(("Model", "Tested on", *MEASURES), rows)
    plots.plot_roc(report, outcomes)
    plots.plot_confusion(report, outcomes)
    report.paragraph("The size was chosen on validation rows, taken from the random split's training part:")
    report.table(
        (deployed.classifier.title, "Validation accuracy", ""),
        [
            (size, f"{accuracy:.1%}", "deployed" if size == deployed.size.description else "")
            for size, accuracy in deployed.validation_accuracy.items()
        ],
    )


def _add_factors(report: Report, survey: Survey) -> None:
    if len(survey.table.channels) == 1:
        return
    factors = FactorAnalysis.fit(survey.values)
    statistic, freedom, p_value = factors.bartlett
    adequacy = "too low for the factors to mean much" if factors.kmo < _LOW_KMO else "0.5 is the least that is accepted"
    count = factors.loadings.shape[1]
    report.heading("Factor analysis")
    report.paragraph(
        f"On all complete rows, KMO is {factors.kmo:.3f} ({adequacy}). Bartlett's test gives χ² = {statistic:,.0f} "
        f"with {freedom} degrees of freedom, p {'< 0.001' if p_value < 0.001 else f'= {p_value:.3f}'}. {count} factors "
        f"hold {factors.communalities.mean():.0%} of the variance. Rotated loadings under {_LOADINGS_SHOWN_FROM} are "
        "left blank."
    )
    columns = zip(survey.table.channels, factors.mean, factors.sd, factors.communalities, factors.loadings, strict=True)
    report.table(
        ("Column", "Mean", "SD", "Communality", *(f"F{number + 1}" for number in range(count))),
        [
            (channel.name, f"{mean:.5g}", f"{sd:.3g}", f"{communality:.0%}", *map(_loading, loadings))
            for channel, mean, sd, communality, loadings in columns
        ],
    )


def _loading(loading: float) -> str:
    return f"{loading:.2f}" if abs(loading) >= _LOADINGS_SHOWN_FROM else ""


def _add_study(report: Report, survey: Survey, study: Study) -> None:
    report.heading("The paper's study")
    best = max(study.comparisons, key=lambda comparison: comparison.on_random_split.accuracy.value)
    report.verdict.append(
        f"The best of the paper's study on the random split is {best.classifier.title} on {best.feature_set}, at "
        f"{best.on_random_split.accuracy.value:.1%}. On unseen {survey.period_name} it scores "
        f"{best.on_unseen_periods.accuracy.value:.1%}."
    )
    for split, outcomes in (
        ("the random split", [row.on_random_split for row in study.comparisons]),
        (f"unseen {survey.period_name}", [row.on_unseen_periods for row in study.comparisons]),
    ):
        report.paragraph(f"Each classifier at the paper's settings, on {split}:")
        rows = zip(study.comparisons, outcomes, strict=True)
        report.table(
            ("Inputs", "Classifier", *MEASURES),
            [(row.feature_set, row.classifier.title, *outcome.measures()) for row, outcome in rows],
        )
    report.paragraph("The paper's parameter search on the validation rows, with each winner on the random split:")
    report.table(
        ("Classifier", "Settings tried", "Best", *MEASURES),
        [
            (
                found.classifier.title,
                len(found.validation_accuracy),
                found.best.description,
                *found.on_random_split.measures(),
            )
            for found in study.searches.values()
        ],
    )
    plots.plot_boosting_search(report, study.searches["xgboost"])
