"""The pictures in the methane reports."""

from collections.abc import Mapping

import numpy as np
from sklearn.metrics import auc, roc_curve

from edge.monitors.methane.verdict import FOE_LEVELS, LEVEL_COLOURS
from training.methane.level import ScoredTable
from training.methane.scoring import Predictions
from training.methane.study import BOOSTING_DEPTHS, GridSearch
from training.report import ModelReport

_TRACE_COLOUR, _BACKGROUND_COLOUR = "#7d8896", "#1c2530"
_TRACE_TOP_PPM = 10.0


def plot_trace(report: ModelReport, as_logged: ScoredTable) -> None:
    readings = [(verdict.ch4_ppm, verdict.background_ppm) for verdict in as_logged.verdicts]
    ch4_ppm, background_ppm = np.array(readings, dtype=float).T
    levels = as_logged.levels
    ch4_ppm[levels == "unknown"] = np.nan
    with report.plot("CH4 over its running background, with the logs end to end. Dots are elevated frames.") as axes:
        axes.plot(ch4_ppm, color=_TRACE_COLOUR, linewidth=0.6, label="CH4")
        axes.plot(background_ppm, color=_BACKGROUND_COLOUR, linewidth=1, label="background")
        for level in ("medium", "high"):
            rows = np.flatnonzero(levels == level)
            axes.scatter(rows, ch4_ppm[rows], s=7, color=LEVEL_COLOURS[level], label=level, zorder=3)
        axes.set(xlabel="frame", ylabel="ppm", yscale="log" if (ch4_ppm > _TRACE_TOP_PPM).any() else "linear")
        axes.figure.legend(loc="outside upper right", ncols=4, frameon=False, handlelength=1, columnspacing=1)


def plot_roc(report: ModelReport, outcomes: Mapping[str, Predictions]) -> None:
    for title, outcome in outcomes.items():
        with report.plot(f"Each class against the other two, on {title}. The dotted line is guessing.") as axes:
            axes.plot([0, 100], [0, 100], color=_TRACE_COLOUR, linestyle=":")
            for index in outcome.rankable_classes:
                false_rate, true_rate, _ = roc_curve(outcome.labels == index, outcome.probabilities[:, index])
                level, area = FOE_LEVELS[index], auc(false_rate, true_rate)
                axes.plot(
                    100 * false_rate, 100 * true_rate, color=LEVEL_COLOURS[level], label=f"{level}, AUC {area:.3f}"
                )
            axes.set(title=title, xlabel="other frames taken for it (%)", ylabel="its frames found (%)")
            if outcome.rankable_classes:
                axes.legend(loc="lower right", edgecolor="none", framealpha=0.9)


def plot_confusion(report: ModelReport, outcomes: Mapping[str, Predictions]) -> None:
    classes = len(FOE_LEVELS)
    for title, outcome in outcomes.items():
        counts = np.bincount(outcome.labels * classes + outcome.predicted, minlength=classes**2).reshape(classes, -1)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        with report.plot(f"Frames by label and by answer, on {title}. Right answers lie on the diagonal.") as axes:
            axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
            for (row, column), count in np.ndenumerate(counts):
                colour = "white" if shares[row, column] > 0.55 else "black"
                axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
            axes.set_xticks(range(classes), FOE_LEVELS)
            axes.set_yticks(range(classes), FOE_LEVELS)
            axes.set(title=title, xlabel="foe_level", ylabel="label")


def plot_boosting_search(report: ModelReport, search: GridSearch) -> None:
    with report.plot("XGBoost's accuracy on the validation rows, by rounds and depth.") as axes:
        for depth in BOOSTING_DEPTHS:
            line = [
                (size.parameters["n_estimators"], 100 * accuracy)
                for size, accuracy in search.validation_accuracy
                if size.parameters["max_depth"] == depth
            ]
            axes.plot(*zip(*line, strict=True), marker=".", label=f"depth {depth}")
        axes.set(xlabel="rounds", ylabel="accuracy, %")
        axes.figure.legend(loc="outside right upper", frameon=False)
