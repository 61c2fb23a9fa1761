import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from edge.monitors.aps import Costs
from training.aps.costs import FlaggedRows, cheapest_threshold


def calibrated(rows=40_000):
    rng = np.random.default_rng(0)
    probability = expit(rng.uniform(-12, 4, rows))
    return rng.random(rows) < probability, probability


@pytest.mark.parametrize(("check", "miss"), [(10, 500), (10, 50), (10, 10)])
def test_true_probabilities_are_cut_near_the_bayes_threshold(check, miss):
    threshold = cheapest_threshold(*calibrated(), Costs(check, miss))
    assert logit(threshold) == pytest.approx(np.log(check / miss), abs=0.6)


def test_a_fault_rate_acts_as_a_table_with_that_rate_would():
    faulty, probability = calibrated(2000)
    rows = np.repeat(np.arange(2000), np.where(faulty, 1, 5))
    at_rate = cheapest_threshold(faulty, probability, Costs(10, 500, faulty[rows].mean()))
    assert at_rate == cheapest_threshold(faulty[rows], probability[rows], Costs(10, 500))
    assert at_rate > cheapest_threshold(faulty, probability, Costs(10, 500))


def test_classes_that_never_overlap_are_cut_well_inside_the_gap():
    faulty = np.arange(1000) < 50
    assert 0.005 < cheapest_threshold(faulty, np.where(faulty, 0.99, 0.0001), Costs(10, 500)) < 0.5


def test_cost_counts_needless_checks_and_misses():
    faulty, flagged = np.arange(100) < 10, (np.arange(100) >= 2) & (np.arange(100) < 15)
    outcome = FlaggedRows(faulty, flagged.astype(float), flagged)
    cost = outcome.cost_per_1000_rows(Costs(10, 500))
    assert (outcome.missed, outcome.needless_checks, outcome.total_cost(Costs(10, 500))) == (2, 5, 1050)
    assert cost.low < cost.value == 10_500 < cost.high
    assert outcome.cost_per_1000_rows(Costs(10, 500, 0.01)).value == pytest.approx(10 * 0.2 * 500 + 990 * 5 / 90 * 10)


def test_auc_matches_scikit_learn_with_ties():
    faulty, probability = calibrated(2000)
    auc = FlaggedRows(faulty, probability.round(1), faulty).auc()
    assert auc.low < auc.value == pytest.approx(roc_auc_score(faulty, probability.round(1)))
    assert auc.value < auc.high < auc.value + 0.02


def test_misses_that_are_all_one_trucks_leave_more_doubt_than_scattered_ones():
    faulty, flagged = np.ones(200, bool), np.arange(200) >= 20
    scattered, together = (
        FlaggedRows(faulty, flagged * 1.0, flagged, trucks).faults_caught()
        for trucks in (np.arange(200) % 10, np.arange(200) // 20)
    )
    assert together.low < scattered.low - 0.1
    assert scattered == FlaggedRows(faulty, flagged * 1.0, flagged).faults_caught()
