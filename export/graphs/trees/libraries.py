"""Reading each library's trees, with its own rules for ties, zeros, missing values and early stops."""

import json
from typing import Any

import lightgbm
import numpy as np
import xgboost
from numpy.typing import DTypeLike
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from export.graphs.trees.forest import LEAF, Cuts, Forest, Tree, float32_at_or_below, next_below
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Floats

_LIGHTGBM_ZERO = np.float32(1e-35)
"""LightGBM reads anything this near to 0 as 0."""
_LIGHTGBM_ENDLESS = 1e300
_BOOSTED = lightgbm.Booster, xgboost.Booster, HistGradientBoostingClassifier
_AVERAGED = DecisionTreeClassifier, RandomForestClassifier, ExtraTreesClassifier


class UnsupportedTreesError(RoadwatchError):
    """Trees that a graph would get wrong."""

    def __init__(self, feature: str) -> None:
        super().__init__(f"Trees with {feature} cannot be exported. Train without that setting.")


def is_forest(estimator: Any) -> bool:
    """Whether the estimator is of a kind that `read_forest` can read."""
    return isinstance(unwrapped(estimator), (*_BOOSTED, *_AVERAGED))


def is_boosted(estimator: Any) -> bool:
    """Whether the estimator's forest gives log-odds, and not shares of the classes."""
    return isinstance(unwrapped(estimator), _BOOSTED)


def read_forest(estimator: Any, precision: DTypeLike = np.float32) -> Forest:
    """The trees of a LightGBM or XGBoost model or booster, or of one of scikit-learn's tree classifiers.

    `precision` is that of the rows that the estimator is given. XGBoost and scikit-learn's plain trees round them to
    float32 in any case. Raises UnsupportedTreesError.
    """
    match model := unwrapped(estimator):
        case lightgbm.Booster():
            return _read_lightgbm(model, precision)
        case xgboost.Booster():
            return _read_xgboost(model)
        case HistGradientBoostingClassifier():
            return _read_histogram_trees(model, precision)
    return _read_scikit_learn(model)


def raw_margins(estimator: Any, rows: Cuts) -> Floats:
    """The library's own answer for each of the forest's outputs: log-odds, or shares of the classes."""
    match model := unwrapped(estimator):
        case lightgbm.Booster():
            margins = model.predict(rows, raw_score=True)
        case xgboost.Booster():
            margins = model.inplace_predict(rows, predict_type="margin")
        case HistGradientBoostingClassifier():
            margins = model.decision_function(rows)
        case _:
            margins = model.predict_proba(rows)
    return np.asarray(margins, np.float64).reshape(len(rows), -1)


def _cuts(thresholds: Floats, precision: DTypeLike) -> Cuts:
    """An infinite threshold, which parts missing values from all others, becomes the largest finite number."""
    if precision == np.float32:
        return float32_at_or_below(thresholds)
    return np.where(thresholds >= _LIGHTGBM_ENDLESS, np.finfo(float).max, thresholds)


def unwrapped(estimator: Any) -> Any:
    """Return the model that the estimator predicts with. XGBoost's trees after an early stop are cut off."""
    if isinstance(estimator, lightgbm.LGBMModel):
        return estimator.booster_
    model = estimator.get_booster() if isinstance(estimator, xgboost.XGBModel) else estimator
    if isinstance(model, xgboost.Booster) and model.attr("best_iteration") is not None:
        return model[: model.best_iteration + 1]
    return model


def _read_lightgbm(booster: lightgbm.Booster, precision: DTypeLike) -> Forest:
    model = booster.dump_model()
    if model["average_output"]:
        raise UnsupportedTreesError("LightGBM's random forest mode")
    outputs = np.eye(model["num_tree_per_iteration"])
    trees = [
        _lightgbm_tree(tree["tree_structure"], outputs[index % len(outputs)], precision)
        for index, tree in enumerate(model["tree_info"])
    ]
    return Forest(tuple(trees), np.zeros(len(outputs)))  # LightGBM keeps the intercept in the first trees' leaves.


def _lightgbm_tree(root: dict[str, Any], output: Floats, precision: DTypeLike) -> Tree:
    nodes, left = [root], []
    for node in nodes:  # The list grows, breadth first, as it is walked.
        if node.get("missing_type") == "Zero":
            raise UnsupportedTreesError("zero_as_missing")
        if node.get("decision_type") == "==" or "leaf_coeff" in node:
            raise UnsupportedTreesError("categorical splits or linear leaves")
        left.append(len(nodes) if "left_child" in node else LEAF)
        nodes += [node[side] for side in ("left_child", "right_child") if side in node]

    def field(name: str) -> Any:
        return np.array([node.get(name, 0) for node in nodes])

    threshold = _cuts(field("threshold").astype(float), precision)
    around_zero = np.where(threshold < 0, next_below(-_LIGHTGBM_ZERO * np.ones_like(threshold)), _LIGHTGBM_ZERO)
    threshold = np.where(np.abs(threshold) <= _LIGHTGBM_ZERO, around_zero, threshold)
    saw_missing = np.array([node.get("missing_type") == "NaN" for node in nodes])
    return Tree(
        left=np.array(left),
        right=np.array([LEAF if child == LEAF else child + 1 for child in left]),
        column=field("split_feature"),
        threshold=threshold,
        # In a column that had no NaN in training, NaN is read as 0.
        missing_goes_left=np.where(saw_missing, field("default_left").astype(bool), threshold >= 0),
        value=np.outer(field("leaf_value"), output),
        cover=(field("leaf_count") + field("internal_count")).astype(float),
    )


def _read_xgboost(booster: xgboost.Booster) -> Forest:
    boosted = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    if boosted["name"] != "gbtree":
        raise UnsupportedTreesError(f"booster={boosted['name']}")
    if "weight_drop" in boosted["model"]:  # Newer releases of XGBoost mark a dart booster only by this key.
        raise UnsupportedTreesError("dropout")
    # The stored intercept's scale depends on the objective and the release, so ask for its effect.
    row, names = np.zeros((1, booster.num_features())), booster.feature_names
    margin = booster.predict(xgboost.DMatrix(row, feature_names=names), output_margin=True)
    without = xgboost.DMatrix(row, feature_names=names, base_margin=np.zeros_like(margin))
    intercept = (margin - booster.predict(without, output_margin=True)).ravel().astype(float)
    outputs = np.eye(len(intercept))[boosted["model"]["tree_info"]]
    return Forest(tuple(map(_xgboost_tree, boosted["model"]["trees"], outputs)), intercept)


def _xgboost_tree(tree: dict[str, Any], output: Floats) -> Tree:
    if any(tree["split_type"]) or int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise UnsupportedTreesError("categorical splits or vector leaves")
    threshold_or_value = np.array(tree["split_conditions"], np.float32)
    return Tree(
        left=np.array(tree["left_children"]),
        right=np.array(tree["right_children"]),
        column=np.array(tree["split_indices"]),
        threshold=next_below(threshold_or_value),  # XGBoost sends a tie to the right.
        missing_goes_left=np.array(tree["default_left"], bool),
        value=np.outer(threshold_or_value, output),
        cover=np.array(tree["sum_hessian"], float),
    )


def _read_histogram_trees(classifier: Any, precision: DTypeLike) -> Forest:
    """scikit-learn has no public way to these trees, so a test fails if the private names that are read here go."""
    if classifier.is_categorical_ is not None:
        raise UnsupportedTreesError("categorical splits")
    intercept = classifier._baseline_prediction.ravel()
    trees = [
        Tree(
            left=np.where(nodes["is_leaf"], LEAF, nodes["left"].astype(np.intp)),
            right=np.where(nodes["is_leaf"], LEAF, nodes["right"].astype(np.intp)),
            column=nodes["feature_idx"],
            threshold=_cuts(nodes["num_threshold"], precision),
            missing_goes_left=nodes["missing_go_to_left"].astype(bool),
            value=np.outer(nodes["value"], output),
            cover=nodes["count"].astype(float),
        )
        for one_round in classifier._predictors
        for nodes, output in zip((tree.nodes for tree in one_round), np.eye(len(intercept)), strict=True)
    ]
    return Forest(tuple(trees), intercept)


def _read_scikit_learn(classifier: Any) -> Forest:
    grown = [member.tree_ for member in getattr(classifier, "estimators_", [classifier])]
    trees = [
        Tree(
            left=tree.children_left,
            right=tree.children_right,
            column=tree.feature,
            threshold=float32_at_or_below(tree.threshold),
            missing_goes_left=tree.missing_go_to_left.astype(bool),
            value=tree.value[:, 0] / len(grown),
            cover=tree.weighted_n_node_samples,
        )
        for tree in grown
    ]
    return Forest(tuple(trees), np.zeros(len(classifier.classes_)))
