"""The reports of `train aps`, `import aps` and of `evaluate`."""

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_curve

from edge.monitors.aps import ApsSpec, Costs
from training.aps.costs import THRESHOLDS, FlaggedRows, cost_curve, mistake_costs
from training.aps.examples import Examples
from training.aps.folds import FOLDS
from training.aps.paper_recipe import GRID, SEARCH_FOLDS
from training.aps.study import PAPER, Recipe, RecipeComparison, Trained
from training.intervals import Estimate
from training.report import ModelReport

_BLUE, _RED, _GREY = "#2b6cb0", "#c53030", "#8795a5"
_FEW_FAULTS = 100
_COUNTERS_SHOWN = 12
_TOO_GOOD_AUC = 0.999
_THE_PAPER = (
    '"Sensor Fault Detection", by Kumar, Kumar, Yadav and Kumar. Its recipe fills gaps with 0, makes up extra faults '
    "to balance the table, and flags from a probability of 0.5."
)


def training_report(
    examples: Examples, trained: Trained, costs: Costs, comparison: RecipeComparison | None
) -> ModelReport:
    report = ModelReport(f"Air-pressure fault flag: {trained.recipe}")
    unseen = "rows" if examples.trucks is None else "trucks"
    doubt = _label_leak_warning(examples, trained)
    if not doubt and trained.recipe.name == "paper":
        doubt = "But the paper's recipe flags from 0.5 whatever a miss costs, so try the default, `--recipe cost`."
    add_outcome(report, trained.unseen, costs, trained.threshold, f"On {unseen} that it did not see", doubt)
    if comparison:
        _add_comparison(report, comparison, costs)
    _add_counters(report, examples, trained)

    report.heading("How it was made")
    settings = ", ".join(f"{name} {value:g}" for name, value in trained.classifier.settings.items())
    report.table(
        ["Item", "Value"],
        [
            ["Data", examples.describe()],
            ["Counters read", f"{len(trained.classifier.columns)} of the table's {len(examples.table.channels)}"],
            ["Settings", settings],
            ["Threshold", f"{trained.threshold:g}"],
            ["Unknown", f"A row with over {trained.max_missing} of them missing, unless its readings raise the flag"],
        ],
    )
    report.paragraph(
        f"The figures come from cross-validation: the {unseen} were dealt into up to {FOLDS} folds, and each fold was "
        "flagged by trees and a threshold that were fitted to the others. The exported trees were then fitted to all "
        "rows."
    )
    if examples.trucks is None:
        report.paragraph(
            "Each row was taken for a different truck. If they are not, name the truck's column in `--group`."
        )
    if comparison or trained.recipe.name == "paper":
        report.terms["The paper"] = _THE_PAPER
    return report


def import_report(origin: str, examples: Examples, outcome: FlaggedRows, spec: ApsSpec) -> ModelReport:
    report = ModelReport(f"Air-pressure fault flag: {origin}", [examples.describe()])
    doubt = "That holds only if it was not trained on these rows. If it was, import it again with rows that are new."
    if outcome.auc().value >= _TOO_GOOD_AUC:
        doubt = (
            "But it is almost never wrong here, as if it had been trained on these rows. Then the threshold is set "
            "too high and the figures flatter it: import it again with rows that are new to it."
        )
    add_outcome(report, outcome, spec.costs, spec.threshold, "On this table", doubt)
    report.heading("How it was made")
    report.paragraph(
        "The probabilities are the model's own, through the gateway's pipeline. The threshold is the cheapest for "
        f"these same rows, which flatters the figures a little. A row with over {spec.max_missing} of the counters "
        "missing is not called healthy."
    )
    report.table(["Counters read, in order"], [[", ".join(channel.name for channel in spec.channels)]])
    return report


def add_outcome(
    report: ModelReport,
    outcome: FlaggedRows,
    costs: Costs,
    threshold: float,
    on_which_rows: str,
    doubt: str | None = None,
) -> None:
    """Add the decision, the figures and the plots of one set of flags. With a `doubt`, a yes becomes a caution."""
    cost = outcome.cost_per_1000_rows(costs)
    both_classes = outcome.faulty.any() and not outcome.faulty.all()
    at_rate = f" and a fault rate of {100 * costs.fault_rate:g}%" if costs.fault_rate and both_classes else ""
    if both_classes:
        _decide(report, outcome, costs, cost, on_which_rows, doubt)
    else:
        report.decide("caution", "These rows cannot settle it.", "That takes both faults and sound trucks.")
    none_checked, all_checked = _costs_with_no_model(outcome, costs)
    report.key_figures += [
        f"At a threshold of {threshold:.3g}, it catches {outcome.faults_caught():.1%} of faults "
        f"and flags {outcome.false_alarms():.1%} of other rows.",
        f"At {costs.check:g} a needless check and {costs.miss:g} a miss{at_rate}, 1,000 rows cost {cost:,.0f}, "
        f"against {all_checked:,.0f} for checking every truck and {none_checked:,.0f} for checking none.",
    ]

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
        _plot_thresholds(report, outcome, costs, threshold)
    _define_terms(report, outcome)


def add_unknown_rows(report: ModelReport, count: int) -> None:
    if count:
        report.key_figures.append(f"Rows with too much missing for a verdict count as not flagged: {count:,}.")


def _costs_with_no_model(outcome: FlaggedRows, costs: Costs) -> tuple[float, float]:
    """Return the cost of 1,000 rows if no truck is checked, and if every truck is."""
    if_wrong = 1000 * mistake_costs(outcome.faulty, costs)
    return float((if_wrong * outcome.faulty).mean()), float((if_wrong * ~outcome.faulty).mean())


def _decide(
    report: ModelReport, outcome: FlaggedRows, costs: Costs, cost: Estimate, where: str, doubt: str | None
) -> None:
    none_checked, all_checked = _costs_with_no_model(outcome, costs)
    no_model, policy = min((all_checked, "checking every truck"), (none_checked, "checking no truck"))
    faults = int(outcome.faulty.sum())
    rate = f"a fault rate of {100 * costs.fault_rate:g}%" if costs.fault_rate else "this table's fault rate"
    found = (
        f"{where}, it flagged {faults - outcome.missed:,} of the {faults:,} rows with a fault, "
        f"and {outcome.needless_checks:,} with none. At {rate}, that"
    )
    if cost.high >= no_model:
        report.decide("no", "Do not deploy it.", f"{found} is not clearly cheaper than {policy}.")
        return
    why = f"{found} costs {1 - cost.value / no_model:.0%} less than {policy}."
    if faults < _FEW_FAULTS:
        why += f" With only {faults} rows with a fault, the saving could be as low as {1 - cost.high / no_model:.0%}."
    if doubt:
        report.decide("caution", "Check one thing before you deploy it.", f"{why} {doubt}")
    elif faults < _FEW_FAULTS:
        report.decide("caution", "Try it on a few trucks first.", why)
    else:
        report.decide("yes", "Deploy it.", why)


def _label_leak_warning(examples: Examples, trained: Trained) -> str | None:
    """Warn of a column that alone predicts the label, by its values or its gaps, as it was likely written later."""
    faulty = examples.faulty
    for column in trained.classifier.columns:
        # The AUC comes from the rank sum, since `roc_auc_score` would sort every column a second time.
        ranks = rankdata(np.nan_to_num(examples.table.values[:, column], nan=-np.inf))
        area = (ranks[faulty].mean() - (faulty.sum() + 1) / 2) / (~faulty).sum()
        if max(area, 1 - area) >= _TOO_GOOD_AUC:
            return (
                f"But {examples.table.channels[column].name} alone gives the label away. If it is filled in after the "
                "diagnosis, a truck on the road will not have it: train again with it in `--exclude`."
            )
    return None


def _define_terms(report: ModelReport, outcome: FlaggedRows) -> None:
    allows_for = (
        "It takes each row for a different truck."
        if outcome.trucks is None
        else "It allows for the likeness of one truck's rows, except in the area under the ROC curve."
    )
    report.terms |= {
        "Row": "One truck's trip or workshop visit: its counters, and whether its air system was at fault.",
        "Threshold": "The probability of a fault from which a truck is flagged for a check.",
        "Air-pressure figures in brackets": "A 95% interval: where the figure would likely lie over very many rows "
        f"like these. {allows_for} It does not cover another fleet or another season.",
        "Area under the ROC curve (AUC)": "How often a fault scores higher than a sound row, whatever the threshold. "
        "1 is perfect, and 0.5 is guessing.",
    }


def comparison_table(comparison: RecipeComparison, costs: Costs) -> tuple[list[str], list[list[str]]]:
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


def leak_note(comparison: RecipeComparison) -> str:
    leaky, honest = comparison.paper_as_published, comparison.nested[PAPER]
    return (
        f"The paper reports an accuracy of 99.74%. With rows resampled before the split, its recipe scores "
        f"{leaky.accuracy():.2%} here and seems to catch {leaky.faults_caught().value:.1%} of faults, because the test "
        f"rows then hold blends of the training faults. Resampled inside the folds, it catches "
        f"{honest.faults_caught():.1%}."
    )


def _add_comparison(report: ModelReport, comparison: RecipeComparison, costs: Costs) -> None:
    ratio = comparison.nested[Recipe()].cost_ratio(comparison.nested[PAPER], costs)
    report.key_figures.append(f"By nested cross-validation, the cost recipe's cost over the paper's is {ratio:.2f}.")
    report.heading("Beside the paper's recipe")
    report.paragraph(
        f"Nested cross-validation on the same folds: counters, resampling, settings and thresholds are all "
        f"chosen again inside each. The search takes its settings from the paper's grid of {len(GRID)}, and ranks them "
        f"by accuracy over {SEARCH_FOLDS} inner folds. The paper's cheapest threshold is that of the other folds."
    )
    report.table(*comparison_table(comparison, costs))
    report.paragraph(leak_note(comparison))


def _add_counters(report: ModelReport, examples: Examples, trained: Trained) -> None:
    gain = trained.classifier.estimator.feature_importances_
    shares = gain / (gain.sum() or 1)
    names = [examples.table.channels[column].name for column in trained.classifier.columns]
    strongest = np.argsort(-shares, kind="stable")[:_COUNTERS_SHOWN]
    report.heading("What it relies on")
    report.paragraph(
        "A column that is filled in after the diagnosis, such as a repair's price, flatters every figure here and is "
        "absent on the road. If one stands below, train again with `--exclude`."
    )
    with report.plot("The strongest counters, by their share of what the trees learnt.") as axes:
        axes.barh(range(len(strongest)), 100 * shares[strongest], color=_BLUE)
        axes.set_yticks(range(len(strongest)), [names[index][:26] for index in strongest])
        axes.set_xlabel("Share (%)")
        axes.invert_yaxis()


def _plot_thresholds(report: ModelReport, outcome: FlaggedRows, costs: Costs, threshold: float) -> None:
    with report.plot("Cost against threshold. Too low wastes checks, and too high misses faults.") as axes:
        for smoothed, colour, name in (False, _BLUE, "as counted"), (True, _GREY, "smoothed"):
            curve = 1000 * cost_curve(outcome.faulty, outcome.probability, costs, smoothed=smoothed)
            axes.plot(THRESHOLDS, curve, color=colour, label=name)
        axes.axvline(threshold, color=_RED, linestyle="--", label=f"threshold, {threshold:.3g}")
        axes.set(xscale="logit", xlabel="Threshold on the probability", ylabel="Cost of 1,000 rows", ylim=(0, None))
        ticks = [0.0001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.9999]
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        axes.legend(frameon=False)
    with report.plot("The ROC curve: what every other threshold would give. The dot is this one.") as axes:
        false_alarms, caught, _ = roc_curve(outcome.faulty, outcome.probability)
        axes.plot(100 * false_alarms, 100 * caught, color=_BLUE)
        axes.plot([0, 100], [0, 100], color=_GREY, linestyle=":")
        axes.plot(100 * outcome.false_alarms().value, 100 * outcome.faults_caught().value, "o", color=_RED)
        axes.set(xlabel="Other rows flagged (%)", ylabel="Faults caught (%)")
