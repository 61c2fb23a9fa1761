"""The reports of `train aps` and of `evaluate`."""

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from edge.monitors.aps import Costs
from training.aps.costs import THRESHOLDS, Outcome, cost_curve, mistake_costs
from training.aps.examples import Examples
from training.aps.paper_recipe import GRID, SEARCH_FOLDS
from training.aps.study import FOLDS, PAPER, Comparison, Recipe, Trained
from training.report import Report

_BLUE, _RED, _GREY = "#2b6cb0", "#c53030", "#8795a5"
_FEW_FAULTS = 100
_COUNTERS_SHOWN = 12


def training_report(examples: Examples, trained: Trained, costs: Costs, comparison: Comparison | None) -> Report:
    report = Report(f"Air-pressure fault flag: {trained.recipe}")
    add_outcome(report, trained.unseen, costs, trained.threshold, "On rows that it did not see")
    if examples.faulty.sum() < _FEW_FAULTS:
        report.verdict.append(f"With only {examples.faulty.sum()} faults to learn from, trust the intervals alone.")
    if trained.recipe.name == "paper":
        report.verdict.append(
            "The paper's recipe cuts at 0.5 whatever a miss costs. The default, --recipe cost, does not."
        )
    if comparison:
        _add_comparison(report, comparison, costs)
    _add_counters(report, examples, trained)

    report.heading("How it was made")
    settings = ", ".join(f"{name} {value:g}" for name, value in trained.classifier.settings.items())
    report.table(
        ["Item", "Value"],
        [
            ["Data", examples.describe()],
            ["Counters read", f"{len(trained.classifier.columns)} of the {len(examples.table.channels)} that vary"],
            ["Settings", settings],
            ["Threshold", f"{trained.threshold:g}"],
            ["Unknown", f"A row with over {trained.max_missing} of them missing, unless its readings raise the flag"],
        ],
    )
    report.paragraph(
        f"The figures come from {FOLDS}-fold cross-validation: each row was flagged by trees and a threshold that "
        "were fitted to the other folds. Intervals are 95%, and take rows as independent. If one truck has many rows, "
        "check the model with `evaluate` on other trucks. The exported trees were then fitted to all rows."
    )
    return report


def add_outcome(report: Report, outcome: Outcome, costs: Costs, threshold: float, on_which_rows: str) -> None:
    """The verdict, the figures and the plots of one set of flags."""
    cost, if_wrong = outcome.cost_per_1000_rows(costs), 1000 * mistake_costs(outcome.faulty, costs)
    none_checked, all_checked = (if_wrong * outcome.faulty).mean(), (if_wrong * ~outcome.faulty).mean()
    both_classes = outcome.faulty.any() and not outcome.faulty.all()
    at_rate = f" and a fault rate of {100 * costs.fault_rate:g}%" if costs.fault_rate and both_classes else ""
    report.verdict += [
        f"{on_which_rows}, at a threshold of {threshold:.3g}, it catches {outcome.faults_caught():.1%} of faults "
        f"and flags {outcome.false_alarms():.1%} of other rows.",
        f"At {costs.check:g} a needless check and {costs.miss:g} a miss{at_rate}, 1,000 rows cost {cost:,.0f}, "
        f"against {all_checked:,.0f} for checking every truck and {none_checked:,.0f} for checking none.",
    ]
    if both_classes and cost.high >= min(all_checked, none_checked):
        report.verdict.append("It is not clearly cheaper than having no model. Do not rely on it yet.")

    report.heading(on_which_rows)
    report.table(
        ["Measure", "Value (95% interval)"],
        [
            ["Faults caught", f"{outcome.faults_caught():.1%}"],
            ["Other rows flagged", f"{outcome.false_alarms():.1%}"],
            ["Accuracy", f"{outcome.accuracy():.2%}"],
            ["Area under the ROC curve", f"{outcome.auc():.3f}"],
            ["Missed faults", f"{outcome.missed:,}"],
            ["Needless checks", f"{outcome.needless_checks:,}"],
            [f"Total cost of these {len(outcome.faulty):,} rows", f"{outcome.total_cost(costs):,.0f}"],
            [f"Cost of 1,000 rows{at_rate.replace(' and', ' at')}", f"{cost:,.0f}"],
        ],
    )
    if both_classes:
        with report.plot("Cost against threshold. Too low wastes checks, and too high misses faults.") as figure:
            _draw_costs(figure.subplots(), outcome, costs, threshold)
        with report.plot("The ROC curve, with a dot at the threshold, and the confusion matrix there.") as figure:
            roc_axes, confusion_axes = figure.subplots(1, 2)
            _draw_roc(roc_axes, outcome)
            _draw_confusion(confusion_axes, outcome)


def comparison_table(comparison: Comparison, costs: Costs) -> tuple[list[str], list[list[str]]]:
    paper = comparison.nested[PAPER]
    outcomes = {str(recipe): outcome for recipe, outcome in comparison.nested.items()}
    outcomes[f"{PAPER}, at its cheapest threshold"] = comparison.paper_at_cheapest_threshold
    headings = ["Method", "Missed", "Needless checks", "Accuracy", "AUC", "Cost of 1,000 rows", "Of the paper's cost"]
    return headings, [
        [
            name,
            f"{outcome.missed:,}",
            f"{outcome.needless_checks:,}",
            f"{outcome.accuracy().value:.2%}",
            f"{outcome.auc().value:.3f}",
            f"{outcome.cost_per_1000_rows(costs):,.0f}",
            "1" if outcome is paper else f"{outcome.cost_ratio(paper, costs):.2f}",
        ]
        for name, outcome in sorted(outcomes.items(), key=lambda item: not item[0].startswith("paper"))
    ]


def leak_note(comparison: Comparison) -> str:
    leaky, honest = comparison.paper_as_published, comparison.nested[PAPER]
    return (
        f"The paper reports an accuracy of 99.74%. With rows resampled before the split, its recipe scores "
        f"{leaky.accuracy():.2%} here and seems to catch {leaky.faults_caught().value:.1%} of faults, because the test "
        f"rows then hold blends of the training faults. Resampled inside the folds, it catches "
        f"{honest.faults_caught():.1%}."
    )


def _add_comparison(report: Report, comparison: Comparison, costs: Costs) -> None:
    ratio = comparison.nested[Recipe()].cost_ratio(comparison.nested[PAPER], costs)
    report.verdict.append(f"By nested cross-validation, the cost recipe's cost over the paper's is {ratio:.2f}.")
    report.heading("Beside the paper's recipe")
    report.paragraph(
        f"Nested cross-validation on the same {FOLDS} folds: counters, resampling, settings and thresholds are all "
        f"chosen again inside each. The search takes its settings from the paper's grid of {len(GRID)}, and ranks them "
        f"by accuracy over {SEARCH_FOLDS} inner folds. The paper's cheapest threshold is that of the other folds."
    )
    report.table(*comparison_table(comparison, costs))
    report.paragraph(leak_note(comparison))


def _add_counters(report: Report, examples: Examples, trained: Trained) -> None:
    gain = trained.classifier.estimator.feature_importances_
    shares = gain / (gain.sum() or 1)
    names = [examples.table.channels[column].name for column in trained.classifier.columns]
    strongest = np.argsort(-shares, kind="stable")[:_COUNTERS_SHOWN]
    report.heading("What it relies on")
    report.paragraph(
        "A column that is filled in after the diagnosis, such as a repair's price, flatters every figure here and is "
        "absent on the road. If one stands below, train again with --exclude."
    )
    with report.plot("The strongest counters, by their share of the trees' gain.", (9, 3)) as figure:
        axes = figure.subplots()
        axes.barh(range(len(strongest)), 100 * shares[strongest], color=_BLUE)
        axes.set_yticks(range(len(strongest)), [names[index][:40] for index in strongest])
        axes.set_xlabel("Share of gain (%)")
        axes.invert_yaxis()


def _draw_costs(axes: Axes, outcome: Outcome, costs: Costs, threshold: float) -> None:
    for smoothed, colour, name in (False, _BLUE, "as counted"), (True, _GREY, "smoothed"):
        curve = 1000 * cost_curve(outcome.faulty, outcome.probability, costs, smoothed=smoothed)
        axes.plot(THRESHOLDS, curve, color=colour, label=name)
    axes.axvline(threshold, color=_RED, linestyle="--", label=f"threshold, {threshold:.3g}")
    axes.set(xscale="logit", xlabel="Threshold on the probability", ylabel="Cost of 1,000 rows", ylim=(0, None))
    ticks = [0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.legend(frameon=False)


def _draw_roc(axes: Axes, outcome: Outcome) -> None:
    false_alarms, caught, _ = roc_curve(outcome.faulty, outcome.probability)
    axes.plot(100 * false_alarms, 100 * caught, color=_BLUE)
    axes.plot([0, 100], [0, 100], color=_GREY, linestyle=":")
    axes.plot(100 * outcome.false_alarms().value, 100 * outcome.faults_caught().value, "o", color=_RED)
    axes.set(xlabel="Other rows flagged (%)", ylabel="Faults caught (%)")


def _draw_confusion(axes: Axes, outcome: Outcome) -> None:
    counts = np.bincount(2 * ~outcome.faulty + ~outcome.flagged, minlength=4).reshape(2, 2)
    shares = counts / counts.sum(axis=1, keepdims=True)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, f"{count:,}", ha="center", color="white" if shares[row, column] > 0.5 else "black")
    axes.set_xticks([0, 1], ["Flagged", "Not flagged"])
    axes.set_yticks([0, 1], ["Fault", "Other"])
