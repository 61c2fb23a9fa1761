"""The report of `train methane`, and the parts of it that `evaluate` shares."""

import math
from collections import Counter
from typing import Any

import numpy as np

from edge.monitors.methane.level import MAX_CLEAN_AIR_PPM, LevelRule
from edge.monitors.methane.verdict import FOE_LEVELS
from training.methane import plots
from training.methane.factors import FactorAnalysis
from training.methane.level import ADDED_PLUME_ROWS, ScoredTable, Sensitivity, clean_air_ppm, measure_sensitivity
from training.methane.scoring import MEASURES, UNSEEN_FOLDS, Predictions
from training.methane.selection import Deployed
from training.methane.study import PaperStudy
from training.methane.survey import PAPER_ENVIRONMENT, LabelledSurvey
from training.report import ModelReport
from training.table import Table

_LOADINGS_SHOWN_FROM = 0.3
_LOW_KMO = 0.5
_PLAIN_LEAK_PPM, _LEAST_SHARE_REPORTED = 1.0, 0.9
_MOST_ELEVATED_SHARE = 0.2
_FOE_TERMS = {
    "The paper, `foe_level`": '"Factorial Analysis for Gas Leakage Risk Predictions from a Vehicle-Based Methane '
    'Survey". `foe_level` is its method, F-OE: the columns are boiled down to a few factors, whose ranks a classifier '
    "turns into low, medium or high.",
    "`foe_level`'s figures in brackets": "A 95% interval. On a random split it takes every frame as independent, "
    "which they are not, so it is too narrow. Elsewhere it comes from drawing whole days or stretches again, and is "
    "rough when there are few.",
    "F1, MSE, AUC": "F1 blends how many of a class were found with how often naming it was right; 1 is best. MSE is "
    "the mean squared error in steps of class; 0 is best. AUC is how often a frame of a class outscores one outside "
    "it; 0.5 is guessing.",
}


def training_report(
    survey: LabelledSurvey, rule: LevelRule, deployed: Deployed, study: PaperStudy | None
) -> ModelReport:
    report = ModelReport("Methane model")
    add_level(report, rule, survey.table, ScoredTable.by_rule(rule, survey.table.columns([0])))
    _add_clean_air(report, survey, rule)
    decide_on_foe_level(report, deployed.on_unseen_periods, f"On unseen {survey.period_name}")
    _add_classifier_figures(report, survey, deployed)
    _add_classifier(report, survey, deployed)
    _add_factors(report, survey)
    if study:
        _add_study(report, survey, study)
    return report


def add_level(report: ModelReport, rule: LevelRule, table: Table, as_logged: ScoredTable) -> None:
    frames = Counter(verdict.level for verdict in as_logged.verdicts)
    plumes = Counter(plume.level for plume in as_logged.plumes)
    sensitivity = measure_sensitivity(rule, table, as_logged)
    _decide_on_level(report, frames, next(result for result in sensitivity if result.peak_ppm >= _PLAIN_LEAK_PPM))
    highest = f", up to {max(plume.max_ch4_ppm for plume in as_logged.plumes):.2f} ppm" if plumes else ""
    report.key_figures.append(
        f"Plumes in these {len(table):,} frames: {plumes.total():,} ({plumes['high']:,} high){highest}."
    )
    report.heading("`level`, which raises the alarms")
    report.paragraph(
        f"A frame is medium above {rule.medium_ratio:g} times the running background, and high from "
        f"{rule.high_enhancement_ppm:g} ppm above it. These are survey levels, not an explosion alarm."
    )
    plots.plot_trace(report, as_logged)
    report.table(
        ("level", "Frames", "Plumes"),
        [(level, f"{frames[level]:,}", plumes[level] or "") for level in (*FOE_LEVELS, "unknown")],
    )
    report.paragraph(
        f"Made-up plumes, {ADDED_PLUME_ROWS} frames wide, were then added where the level had been low. The brackets "
        "are 95% intervals, and allow only for the number of plumes added."
    )
    report.table(
        ("Added peak", "Reported", "Reported as high"),
        [(f"{result.peak_ppm:g} ppm", f"{result.reported:.0%}", f"{result.high:.0%}") for result in sensitivity],
    )
    report.terms["Frame"] = "One line of a log: the analyser's readings at one moment."
    report.terms["Plume"] = "A run of frames with methane above the background, as when the vehicle passes a leak."


def _decide_on_level(report: ModelReport, frames: Counter[Any], plain_leak: Sensitivity) -> None:
    elevated = (frames["medium"] + frames["high"]) / frames.total()
    reported = plain_leak.reported.value
    found = f"It reported {reported:.0%} of the {plain_leak.peak_ppm:g} ppm plumes that were added to these logs"
    if elevated > _MOST_ELEVATED_SHARE or math.isnan(reported):
        report.decide(
            "caution",
            "Check the methane level on a drive in clean air before you deploy it.",
            f"These logs hold too little clean air to test it: it called {elevated:.0%} of their frames medium or high "
            f"and {frames['unknown'] / frames.total():.0%} unknown. If they were not taken beside a source, check the "
            "analyser's calibration and unit.",
        )
    elif reported < _LEAST_SHARE_REPORTED:
        report.decide(
            "no", "Do not rely on the methane level with this analyser yet.", f"{found}, so it would miss plain leaks."
        )
    else:
        why = f"{found}, and called {elevated:.1%} of their frames elevated."
        report.decide(
            "yes", "Deploy it, and act on its methane level.", f"That compares CH4 with the air just before. {why}"
        )


def decide_on_foe_level(report: ModelReport, unseen: Predictions, on_which_rows: str) -> None:
    """`unseen` must lie apart in time from the training rows. The answer is never yes, as the classes are not leaks."""
    accuracy, guessing = unseen.accuracy, unseen.majority_share
    found = (
        f"{on_which_rows}, the published classifier that gives it, as `foe_level` in the records, is right on "
        f"{accuracy.value:.0%} of frames. Always giving the commonest class is right on {guessing:.0%}"
    )
    if accuracy.low > guessing:
        why = f"{found}. But its classes are only bands of methane and not leaks, so it raises no alarms."
        report.decide("caution", "Use its second opinion for comparison only.", why)
    else:
        worth = "worse than" if accuracy.value < guessing else "not clearly better than"
        report.decide(
            "no", "Do not act on its second opinion.", f"{found}, so it is {worth} guessing. It raises no alarms."
        )
    report.terms |= _FOE_TERMS


def _add_clean_air(report: ModelReport, survey: LabelledSurvey, rule: LevelRule) -> None:
    clean_ppm = clean_air_ppm(survey.table.values[:, 0])
    found = f"Clean air here is {clean_ppm:.2f} ppm"
    if clean_ppm > MAX_CLEAN_AIR_PPM:
        found = f"The median CH4 of {clean_ppm:.2f} ppm is not clean air and was not learnt"
    report.key_figures.append(f"{found}, so the background is capped at {rule.max_background_ppm:.2f} ppm.")


def _add_classifier_figures(report: ModelReport, survey: LabelledSurvey, deployed: Deployed) -> None:
    why = (
        "largest size that fits the memory budget"
        if deployed.limited_by_memory
        else "smallest size that larger ones hardly beat"
    )
    report.key_figures += [
        f"`foe_level` is right on {deployed.on_unseen_periods.accuracy:.1%} of frames of unseen {survey.period_name}. "
        f"On the paper's random split it is right on {deployed.on_random_split.accuracy:.1%}, but that tests it on "
        "the neighbours of frames that it learnt from.",
        f"It comes from {deployed.description} (about {deployed.memory_mib:.1f} MiB), the {why}. That gives up "
        f"{100 * deployed.accuracy_given_up:.1f} points of accuracy against the paper's size.",
    ]
    if not survey.spans_days:
        report.key_figures.append(
            "The logs do not span several days, so stretches of them were held out instead. Expect less on a new day."
        )
    environment = survey.table.channels[1:]
    if (of_paper := len(set(environment) & set(PAPER_ENVIRONMENT))) < len(PAPER_ENVIRONMENT):
        inputs = ", ".join(channel.name for channel in environment) or "nothing else"
        report.key_figures.append(
            f"The logs give {of_paper} of the paper's {len(PAPER_ENVIRONMENT)} environment columns. "
            f"It reads CH4 and {inputs}."
        )


def _add_classifier(report: ModelReport, survey: LabelledSurvey, deployed: Deployed) -> None:
    medium_ppm, high_ppm = survey.class_cuts_ppm
    counts = ", ".join(f"{count:,} {FOE_LEVELS[index]}" for index, count in enumerate(np.bincount(survey.labels)))
    unseen = f"unseen {survey.period_name}"
    report.heading("`foe_level`, the paper's classifier")
    report.paragraph(
        f"The {len(survey.labels):,} complete frames are model-labelled, by clustering their CH4 readings into three "
        f"bands: medium from {medium_ppm:.3f} ppm and high from {high_ppm:.3f} ppm ({counts}). The bands describe "
        "these logs' range of CH4, which is also one of the inputs, and need not have anything to do with leaks."
    )
    report.paragraph(
        f"Go by the {unseen}: whole {survey.period_name} were dealt into up to {UNSEEN_FOLDS} folds, and each fold was "
        "scored by a model fitted to the others. The paper's random split trains on 70% of the frames and tests on the "
        "rest. Neighbouring frames are nearly the same, so that flatters any model."
    )
    outcomes = {unseen: deployed.on_unseen_periods, "a random split": deployed.on_random_split}
    report.table(("Tested on", *MEASURES), [(split, *outcome.measures()) for split, outcome in outcomes.items()])
    plots.plot_confusion(report, outcomes)
    plots.plot_roc(report, outcomes)
    report.paragraph(
        "Sizes were tried from the smallest up, on frames set aside from the random split's 70%, until one came within "
        "a point of both the next size and the paper's."
    )
    notes = {deployed.classifier.paper_size.description: "the paper's", deployed.size.description: "deployed"}
    report.table(
        (deployed.classifier.title, "Accuracy", ""),
        [(size, f"{accuracy:.1%}", notes.get(size, "")) for size, accuracy in deployed.validation_accuracy.items()],
    )


def _add_factors(report: ModelReport, survey: LabelledSurvey) -> None:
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
    report.terms["KMO, Bartlett's test, communality, loading"] = (
        "The first two say whether the columns move together enough to be boiled down to factors. A communality is "
        "the share of a column that the factors keep. A loading is how closely a column follows one factor."
    )
    columns = zip(survey.table.channels, factors.mean, factors.sd, factors.communalities, factors.loadings, strict=True)
    report.table(
        ("Column", "Mean", "SD", "Communality", *(f"Factor {number + 1}" for number in range(count))),
        [
            (channel.name, f"{mean:.5g}", f"{sd:.3g}", f"{communality:.0%}", *map(_loading, loadings))
            for channel, mean, sd, communality, loadings in columns
        ],
    )


def _loading(loading: float) -> str:
    return f"{loading:.2f}" if abs(loading) >= _LOADINGS_SHOWN_FROM else ""


def _add_study(report: ModelReport, survey: LabelledSurvey, study: PaperStudy) -> None:
    report.heading("The paper's study")
    best = max(study.comparisons, key=lambda comparison: comparison.on_random_split.accuracy.value)
    report.key_figures.append(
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
            ("Classifier", "Inputs", *MEASURES),
            [(row.classifier.title, row.feature_set, *outcome.measures()) for row, outcome in rows],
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
