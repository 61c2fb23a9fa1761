from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import rankdata

from edge.recordings.recording import LogOptions
from firmware_bridge.errors import RoadwatchError
from tests.edge.monitors.methane.drives import northward, survey_days, write_log
from training.methane.classifiers import CLASSIFIERS, ModelSize
from training.methane.factors import FactorAnalysis
from training.methane.features import EncodedFactors
from training.methane.level import fit_level_rule
from training.methane.scoring import RandomSplit, outcome_on_unseen_periods
from training.methane.selection import choose_model
from training.methane.survey import read_survey


@pytest.fixture
def read(tmp_path):
    return lambda drive: read_survey([write_log(tmp_path / "log.csv", drive)], LogOptions(), seed=0)


def names(survey):
    return [channel.name for channel in survey.table.channels]


def test_varimax_gives_each_group_of_columns_a_factor_of_its_own():
    rng = np.random.default_rng(0)
    values = np.repeat(rng.normal(size=(3000, 7)), 2, axis=1) + rng.normal(0, 0.3, (3000, 14))
    factors = FactorAnalysis.fit(values * np.arange(1, 15) + 100)
    strongest = factors.loadings.argmax(axis=1)
    assert (strongest[::2] == strongest[1::2]).all()
    assert sorted(strongest[::2]) == list(range(7))
    assert factors.loadings.max(axis=1).min() > 0.95
    assert factors.communalities == pytest.approx((1 + 1 / 1.09) / 2, abs=0.01)
    assert np.cov(factors.scores(values * np.arange(1, 15) + 100).T, bias=True) == pytest.approx(np.eye(7), abs=1e-5)


def test_kmo_and_bartlett_match_their_closed_forms_for_equally_correlated_columns():
    correlation = np.full((3, 3), 0.5) + 0.5 * np.eye(3)  # Its partial correlations are 1/3, and its determinant 1/2.
    factors = FactorAnalysis(101, np.zeros(3), np.ones(3), correlation, np.eye(3))
    assert factors.kmo == pytest.approx((1 / 4) / (1 / 4 + 1 / 9))
    assert factors.bartlett[:2] == (pytest.approx((100 - 11 / 6) * np.log(2)), 3)


def test_a_value_never_seen_is_coded_by_its_rank_among_those_seen():
    encoding = EncodedFactors.fit(np.array([[10.0], [20.0], [20.0], [40.0]]))
    features = encoding(np.array([[-5.0], [10.0], [15.0], [20.0], [30.0], [40.0], [99.0]]))[:, 0]
    assert 10 ** (features * encoding.log_sd + encoding.log_mean) - 1 == pytest.approx([0, 0, 1, 1, 2, 2, 3])


def test_labels_are_the_k_means_clusters_of_the_log_ordinal_code(read):
    survey = read(survey_days())
    log_codes = np.log10(rankdata(survey.values[:, 0].round(3), "dense"))
    centres = np.array([log_codes[survey.labels == level].mean() for level in range(3)])
    assert (np.diff(centres) > 0).all()
    assert np.mean(np.abs(log_codes[:, None] - centres).argmin(axis=1) == survey.labels) > 0.99


def test_cleaning_drops_constant_and_mostly_empty_columns_and_then_incomplete_rows(read):
    drive = survey_days()
    drive["DasTemp"][:] = 50
    drive["WIND_N"][100:] = np.nan
    drive["WIND_E"][:10] = np.nan
    drive["CH4"][10:15] = 0
    survey = read(drive)
    assert survey.values.shape == (585, 14)
    assert not {"DasTemp", "WIND_N"} & set(names(survey))


def test_without_the_papers_columns_the_logs_own_serve_but_no_counter_or_other_methane_reading(read):
    drive = survey_days()
    own = {"time": drive["time"], "CH4": drive["CH4"], "CH4_dry": drive["CH4"] * 1.01, "GasP": drive["DasTemp"]}
    assert names(read(own | {"NDX": np.arange(600)})) == ["CH4", "GasP"]


@pytest.mark.parametrize(
    ("drive", "problem"), [(survey_days(1, 50), "Too few rows"), (northward(500), "hardly varies")]
)
def test_logs_that_cannot_teach_three_classes_are_refused(read, drive, problem):
    with pytest.raises(RoadwatchError, match=problem):
        read(drive)


def test_one_drive_across_midnight_is_not_taken_for_two_days(read):
    drive = survey_days(1, 600)
    drive["time"] = 86_400.0 * 20_000 + np.arange(-300, 300)
    assert not read(drive).spans_days


def test_sizes_are_chosen_on_rows_apart_from_the_test_rows_and_a_rare_class_is_always_trained_on():
    labels = np.array([0] + [1] * 500 + [2] * 499)
    split = RandomSplit.of(labels, seed=0)
    assert sorted([*split.tuning, *split.validation, *split.test]) == list(range(1000))
    assert len(split.test) == 299
    assert set(labels[split.tuning]) == {0, 1, 2}


def test_no_row_of_a_held_out_day_is_fitted_even_where_the_other_days_are_of_one_class(read):
    drive = survey_days()
    drive["CH4"][200:] = 2.5
    survey, days_fitted = read(drive), []
    xgboost = CLASSIFIERS["xgboost"]

    def fit(values, labels):
        days_fitted.append(set(survey.periods[np.isin(survey.values[:, 1], values[:, 1])]))
        return xgboost.fit(xgboost.sizes[0], values, labels, seed=0)

    outcome = outcome_on_unseen_periods(fit, survey)
    assert sorted(map(sorted, days_fitted)) == [[0, 1], [0, 2], [1, 2]]  # The folds run side by side.
    assert set(outcome.predicted[:200]) == {2}


def test_the_smallest_size_within_a_point_of_the_best_is_taken_unless_memory_forbids(read):
    sizes = tuple(ModelSize(f"{leaves} leaves", {"max_leaf_nodes": leaves}) for leaves in (2, 4, 8, 64, 256))
    survey, tree = read(survey_days(rows_a_day=600)), replace(CLASSIFIERS["decision-tree"], sizes=sizes)

    def choose(allowance):
        return choose_model(survey, tree, 0, allowance, lambda fitted: fitted.estimator.get_n_leaves())

    free = choose(10_000)
    accuracies = list(free.validation_accuracy.values())
    index = tree.sizes.index(free.size)
    assert accuracies[index] >= max(accuracies) - 0.01 > max(accuracies[:index])
    tight = choose(3)
    assert (free.limited_by_memory, tight.limited_by_memory, tight.size) == (False, True, tree.sizes[0])
    with pytest.raises(RoadwatchError, match="--memory-budget"):
        choose(1)


@pytest.mark.parametrize(("clean_ppm", "ceilings"), [(1.9, (2.0, 2.5)), (2.4, (2.4, 2.9)), (10.0, (2.0, 2.5))])
def test_ceilings_rise_with_a_sites_clean_air_but_not_with_a_leak(clean_ppm, ceilings):
    rule = fit_level_rule(clean_ppm)
    assert (rule.max_starting_background_ppm, rule.max_background_ppm) == ceilings
