import dataclasses

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from edge.scoring.runtime import Graph
from export.graphs.builder import ROWS, GraphBuilder
from export.graphs.proof import ProofError, prove
from export.graphs.trees.cases import edge_cases
from export.graphs.trees.forest import LEAF, next_above
from export.graphs.trees.libraries import UnsupportedTreesError, raw_margins, read_forest
from export.graphs.trees.node import add_forest

WIDTH = 5
ESTIMATORS = {
    "lightgbm": lambda **settings: lightgbm.LGBMClassifier(n_estimators=25, n_jobs=1, verbose=-1, **settings),
    "xgboost": lambda **settings: xgboost.XGBClassifier(n_estimators=25, n_jobs=1, max_depth=4, **settings),
    "random forest": lambda: RandomForestClassifier(8, min_samples_leaf=3, random_state=0),
    "decision tree": lambda: DecisionTreeClassifier(random_state=0),
}
every_library = pytest.mark.parametrize("library", ESTIMATORS)


def table(shares=(0.5, 0.5), rows=1500, seed=0):
    """Column 0 is plain, 1 has many zeros, 2 has gaps, 3 says most by being missing, and 4 is a large counter."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, WIDTH))
    values[rng.random(rows) < 0.4, 1] = 0
    absent = rng.random(rows) < 0.3
    score = values[:, [0, 1, 2, 4]].sum(axis=1) + 2 * absent + rng.normal(size=rows)
    values[rng.random(rows) < 0.2, 2] = np.nan
    values[absent, 3] = np.nan
    values[:, 4] = np.exp(values[:, 4] + 18).round()
    return values.astype(np.float32), np.searchsorted(np.quantile(score, np.cumsum(shares)[:-1]), score)


def graph_of(forest, dtype=np.float32):
    builder = GraphBuilder("trees")
    margins = add_forest(builder, builder.input("rows", dtype, [ROWS, WIDTH]), forest, dtype)
    builder.output(margins, dtype, [ROWS, len(forest.intercept)])
    return builder.model()


def exported(estimator):
    return Graph(graph_of(read_forest(estimator)).SerializeToString()).run


def proved(estimator, forest, rows):
    cases = (rows, *edge_cases(forest, rows))
    return prove(
        graph_of(forest), lambda x: raw_margins(estimator, x), cases=cases, known_rows=rows[:2], tolerance=1e-5
    )


@every_library
@pytest.mark.parametrize("shares", [(0.98, 0.02), (0.85, 0.12, 0.03)], ids=["2% positives", "three skewed classes"])
def test_graph_gives_the_librarys_margins_on_real_rows_and_every_edge_case(library, shares):
    rows, labels = table(shares)
    estimator = ESTIMATORS[library]().fit(rows, labels)
    forest = read_forest(estimator)
    assert proved(estimator, forest, rows).rows_proved > len(rows) + sum(len(tree.left) for tree in forest.trees)


@every_library
def test_edge_cases_bring_each_split_its_threshold_both_neighbours_and_nan(library):
    rows, labels = table()
    forest = read_forest(ESTIMATORS[library]().fit(rows, labels))
    cases = np.concatenate(list(edge_cases(forest, rows)))
    for tree in forest.trees[:5]:
        reaching = {0: cases}
        for node in tree.splits:
            values, threshold = reaching[node][:, tree.column[node]], tree.threshold[node]
            goes_left = np.where(np.isnan(values), tree.missing_goes_left[node], values <= threshold)
            reaching[tree.left[node]], reaching[tree.right[node]] = (
                reaching[node][goes_left],
                reaching[node][~goes_left],
            )
            if threshold < np.finfo(np.float32).max:
                assert {np.nextafter(threshold, -np.inf), threshold, np.nextafter(threshold, np.inf)} <= set(values)
        assert all(len(reaching[leaf]) for leaf in np.flatnonzero(tree.left == LEAF))


@every_library
def test_proof_catches_a_threshold_that_is_one_float32_too_high(library):
    rows, labels = table()
    estimator = ESTIMATORS[library]().fit(rows, labels)
    forest = read_forest(estimator)
    rounded_up = dataclasses.replace(forest.trees[0], threshold=next_above(forest.trees[0].threshold).clip(max=1e38))
    with pytest.raises(ProofError, match="nothing was written"):
        proved(estimator, dataclasses.replace(forest, trees=(rounded_up, *forest.trees[1:])), rows)


@every_library
@pytest.mark.parametrize("blank", [np.nan, 0])
def test_nan_and_zero_in_each_column_are_routed_alike_though_training_had_no_nan(library, blank):
    rows, labels = table()
    rows = np.nan_to_num(rows)
    estimator = ESTIMATORS[library]().fit(rows, labels)
    blanked = np.concatenate([np.where(np.arange(WIDTH) == column, np.float32(blank), rows) for column in range(WIDTH)])
    np.testing.assert_allclose(exported(estimator)(blanked), raw_margins(estimator, blanked), atol=1e-5)


@every_library
def test_float64_rows_take_the_branches_of_their_float32_roundings(library):
    rows, labels = table()
    estimator = ESTIMATORS[library]().fit(rows, labels)
    forest = read_forest(estimator)
    graph = Graph(graph_of(forest, np.float64).SerializeToString())
    cases = np.concatenate(list(edge_cases(forest, rows))).clip(-1e38, 1e38)
    halfway = (cases.astype(np.float64) + next_above(cases)) / 2
    for exact in np.nextafter(halfway, -np.inf), halfway, np.nextafter(halfway, np.inf):
        np.testing.assert_allclose(graph.run(exact), raw_margins(estimator, exact.astype(np.float32)), atol=1e-5)


def test_zero_as_missing_is_refused_instead_of_converted_wrongly():
    with pytest.raises(UnsupportedTreesError, match="zero_as_missing"):
        read_forest(ESTIMATORS["lightgbm"](zero_as_missing=True).fit(*table()))


@pytest.mark.parametrize(
    ("library", "settings"),
    [
        ("lightgbm", {"linear_tree": True}),
        ("lightgbm", {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        ("xgboost", {"booster": "dart", "rate_drop": 0.5}),
        ("xgboost", {"multi_strategy": "multi_output_tree"}),
    ],
)
def test_trees_that_are_not_a_plain_sum_of_leaves_are_refused(library, settings):
    with pytest.raises(UnsupportedTreesError):
        read_forest(ESTIMATORS[library](**settings).fit(*table((0.3, 0.3, 0.4))))


def test_xgboost_trees_after_an_early_stop_are_left_out():
    rows, labels = table()
    estimator = ESTIMATORS["xgboost"](learning_rate=1, early_stopping_rounds=4)
    estimator.fit(rows, labels, eval_set=[table(seed=1)], verbose=False)
    booster = estimator.get_booster()
    assert len(read_forest(booster).trees) == estimator.best_iteration + 1 < booster.num_boosted_rounds()
    np.testing.assert_allclose(exported(booster)(rows)[:, 0], estimator.predict(rows, output_margin=True), atol=1e-5)


def test_lightgbm_trees_after_an_early_stop_are_left_out():
    rows, labels = table()
    booster = lightgbm.train(
        {"objective": "binary", "learning_rate": 1, "verbose": -1, "early_stopping_round": 4},
        lightgbm.Dataset(rows, labels),
        valid_sets=[lightgbm.Dataset(*table(seed=1))],
        keep_training_booster=True,
    )
    assert len(read_forest(booster).trees) == booster.best_iteration < booster.num_trees()
    np.testing.assert_allclose(exported(booster)(rows)[:, 0], booster.predict(rows, raw_score=True), atol=1e-5)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("shares", [(0.98, 0.02), (0.85, 0.12, 0.03)])
def test_a_model_with_nothing_to_split_on_gives_each_class_its_share(library, shares):
    rows, labels = table(shares)
    margins = exported(ESTIMATORS[library]().fit(np.ones_like(rows), labels))(rows)[0]
    odds = np.exp([0, *margins] if len(shares) == 2 else margins)
    np.testing.assert_allclose(odds / odds.sum(), shares, atol=0.002)


def test_graph_is_one_raw_margin_node_at_versions_that_the_oldest_supported_runtime_loads():
    model = graph_of(read_forest(ESTIMATORS["xgboost"]().fit(*table())))
    (node,) = model.graph.node
    assert node.op_type == "TreeEnsemble"
    assert "post_transform" not in {attribute.name for attribute in node.attribute}
    assert model.ir_version == 10
    assert {opset.domain: opset.version for opset in model.opset_import} == {"": 21, "ai.onnx.ml": 5}


def test_one_row_gives_the_same_bits_as_a_block():
    rows, labels = table((0.3, 0.3, 0.4))
    margins_of = exported(ESTIMATORS["xgboost"]().fit(rows, labels))
    assert np.array_equal(np.concatenate([margins_of(row[None]) for row in rows[:300]]), margins_of(rows[:300]))


@pytest.mark.parametrize("make", [ESTIMATORS["lightgbm"], lambda: HistGradientBoostingClassifier(max_iter=10)])
def test_trees_grown_on_float64_keep_cuts_that_float32_cannot_hold(make):
    rows, labels = table()
    rows = rows.astype(np.float64) + np.eye(WIDTH)[0] * 2**31  # A counter whose steps are finer than float32's.
    estimator = make().fit(rows, labels)
    forest = read_forest(estimator, np.float64)
    cases = np.concatenate([rows, *edge_cases(forest, rows)])
    exact, rounded = (
        Graph(graph_of(trees, np.float64).SerializeToString()).run(cases) for trees in (forest, read_forest(estimator))
    )
    np.testing.assert_allclose(exact, raw_margins(estimator, cases), atol=1e-9)
    assert np.abs(rounded - exact).max() > 0.01


def test_scikit_learn_still_has_the_private_names_that_histogram_trees_are_read_by():
    classifier = HistGradientBoostingClassifier(max_iter=2).fit(*table())
    assert classifier._baseline_prediction.size == 1
    [tree], _ = classifier._predictors
    read = {"is_leaf", "left", "right", "feature_idx", "num_threshold", "missing_go_to_left", "value", "count"}
    assert read <= set(tree.nodes.dtype.names)
