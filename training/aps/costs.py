"""What a set of flags costs, and the threshold that costs least."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr
from scipy.stats import norm, rankdata

from edge.monitors.aps import Costs
from firmware_bridge.frames import Floats
from training.aps.folds import Flags, Trucks
from training.intervals import NO_ESTIMATE, Estimate, ratio_of_sums, share

MAX_COST = 1e12
THRESHOLDS: Floats = expit(np.linspace(-10, 10, 401)).round(6)
_SMOOTHING_LOG_ODDS = 0.8
"""The cost curve is blurred with this sd, or the threshold would sit just under a fault that chanced to score low."""


def mistake_costs(faulty: Flags, costs: Costs) -> Floats:
    """What a wrong flag on each row costs, weighted as if faults were as common here as in the fleet."""
    rate = float(faulty.mean())
    if costs.fault_rate is None or rate in (0, 1):
        return np.where(faulty, float(costs.miss), float(costs.check))
    return np.where(faulty, costs.miss * costs.fault_rate / rate, costs.check * (1 - costs.fault_rate) / (1 - rate))


def cost_curve(faulty: Flags, probability: Floats, costs: Costs, *, smoothed: bool) -> Floats:
    """The mean cost of a row at each of THRESHOLDS."""
    if_wrong = mistake_costs(faulty, costs)
    flagging_adds = np.where(faulty, -if_wrong, if_wrong)
    log_odds = logit(probability)
    added = [
        flagging_adds @ (ndtr((log_odds - cut) / _SMOOTHING_LOG_ODDS) if smoothed else log_odds >= cut)
        for cut in logit(THRESHOLDS)
    ]
    return np.asarray((if_wrong[faulty].sum() + np.array(added)) / len(faulty))


def cheapest_threshold(faulty: Flags, probability: Floats, costs: Costs) -> float:
    return float(THRESHOLDS[cost_curve(faulty, probability, costs, smoothed=True).argmin()])


@dataclass(frozen=True)
class FlaggedRows:
    """Flags on labelled rows. A fault that was not flagged is missed, even if its verdict was unknown."""

    faulty: Flags
    probability: Floats
    flagged: Flags
    trucks: Trucks = None
    """If the trucks are known, intervals allow for the likeness of one truck's rows."""

    @property
    def missed(self) -> int:
        return int((self.faulty & ~self.flagged).sum())

    @property
    def needless_checks(self) -> int:
        return int((self.flagged & ~self.faulty).sum())

    def faults_caught(self) -> Estimate:
        return self._share(self.flagged, self.faulty)

    def false_alarms(self) -> Estimate:
        return self._share(self.flagged, ~self.faulty)

    def accuracy(self) -> Estimate:
        return self._share(self.flagged == self.faulty, np.ones_like(self.faulty))

    def total_cost(self, costs: Costs) -> float:
        """The cost of these very rows, which is not weighted by the fleet's fault rate."""
        return self.needless_checks * costs.check + self.missed * costs.miss

    def cost_per_1000_rows(self, costs: Costs) -> Estimate:
        return ratio_of_sums(1000 * self._row_costs(costs), np.ones(len(self.faulty)), self.trucks)

    def cost_ratio(self, other: "FlaggedRows", costs: Costs) -> Estimate:
        """The cost of these flags over that of other flags on the same rows, which are resampled in pairs."""
        return ratio_of_sums(self._row_costs(costs), other._row_costs(costs), self.trucks)

    def auc(self) -> Estimate:
        """The area under the ROC curve, with DeLong's interval, which takes rows as independent."""
        if min(self.faulty.sum(), (~self.faulty).sum()) < 2:
            return NO_ESTIMATE
        ranks = rankdata(self.probability)
        # Each row gets the share of the other class that scored lower than it.
        above = [(ranks[own] - rankdata(self.probability[own])) / (~own).sum() for own in (self.faulty, ~self.faulty)]
        area = float(above[0].mean())
        margin = norm.ppf(0.975) * math.sqrt(sum(shares.var(ddof=1) / len(shares) for shares in above))
        return Estimate(area, max(area - margin, 0.0), min(area + margin, 1.0))

    def _share(self, hits: Flags, rows: Flags) -> Estimate:
        """The interval is never narrower than Wilson's, since resampling gives a width of 0 if every row is a hit."""
        by_row = share(int(hits[rows].sum()), int(rows.sum()))
        if self.trucks is None:
            return by_row
        by_truck = ratio_of_sums(hits & rows, rows, self.trucks)
        return Estimate(by_row.value, min(by_row.low, by_truck.low), max(by_row.high, by_truck.high))

    def _row_costs(self, costs: Costs) -> Floats:
        return np.where(self.flagged == self.faulty, 0, mistake_costs(self.faulty, costs))
