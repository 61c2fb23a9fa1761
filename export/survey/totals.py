"""A survey's totals. They are estimates for planning, and show compliance with no rule."""

from collections.abc import Sequence

import msgspec

from edge.monitors.methane.emission import rough_text
from export.survey.rows import LeakRow

_GRAMS_A_LITRE = 0.668  # This is methane at 20 °C and 1 atmosphere.
_HOURS_A_YEAR = 8766
_METHOD = (
    "The sum of the rates of this survey's leaks that may be pipeline gas, each from its plumes' area (Tettenborn and "
    "others 2025), at 0.668 g/L, as if they ran all year. The range adds up their ranges, since they share their "
    "errors. Leaks that were missed, drifting gas and unusable drives are left out."
)


class Amount(msgspec.Struct):
    best: float
    low: float
    high: float

    def times(self, factor: float) -> "Amount":
        return Amount(*(float(f"{factor * value:.3g}") for value in msgspec.structs.astuple(self)))

    def text(self, unit: str) -> str:
        return f"{rough_text(self.best)} {unit} ({rough_text(self.low)} to {rough_text(self.high)})"


class Totals(msgspec.Struct):
    leaks: int
    verified_leaks: int
    leaks_per_km: float | None
    """Both rates are for each km of distinct road, and None where that is not known."""
    verified_leaks_per_km: float | None
    emission_l_per_min: Amount
    emission_g_per_h: Amount
    emission_t_per_yr: Amount
    verified_emission_l_per_min: Amount
    method: str = _METHOD

    def sentences(self) -> list[str]:
        if not self.leaks:
            return []
        per_km = f", or {rough_text(self.leaks_per_km)} for each km of road" if self.leaks_per_km else ""
        litres, grams = self.emission_l_per_min.text("L/min"), self.emission_g_per_h.text("g/h")
        return [
            f"Leaks that may be pipeline gas: {self.leaks:,}{per_km}. Verified: {self.verified_leaks:,}.",
            f"Their emission is about {litres}, {grams} or {self.emission_t_per_yr.text('t/yr')}.",
        ]


def totals_of(rows: Sequence[LeakRow], road_km: float | None) -> Totals:
    rows = [row for row in rows if row.plumes and row.passes and row.origin in ("gas", None)]
    rows = [row for row in rows if not row.drift_of and row.data_quality != "unusable"]
    verified, l_per_min = [row for row in rows if row.verified], _summed(rows)
    per_km, verified_per_km = (round(len(some) / road_km, 4) if road_km else None for some in (rows, verified))
    g_per_h, t_per_yr = (l_per_min.times(60 * _GRAMS_A_LITRE * factor) for factor in (1, _HOURS_A_YEAR / 1e6))
    return Totals(len(rows), len(verified), per_km, verified_per_km, l_per_min, g_per_h, t_per_yr, _summed(verified))


def _summed(rows: Sequence[LeakRow]) -> Amount:
    names = "emission_l_per_min", "emission_low_l_per_min", "emission_high_l_per_min"
    return Amount(*(sum(getattr(row, name) or 0.0 for row in rows) for name in names)).times(1)
