"""The leak list against controlled releases: `python -m tests.benchmarks.papers.releases DATA`."""

import csv
import math
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
from scipy.optimize import minimize
from scipy.stats import binom

from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.recording import LogOptions
from edge.scoring.facts import SourceFacts
from export.survey.detection import chance_of_seeing, chances_of_a_pass
from export.survey.findings import findings_of
from export.survey.passes import Pass, passes_at
from export.survey.route import DrivenRoute, in_space_m, lengths
from export.survey.rows import LeakRow
from export.survey.survey import gather
from firmware_bridge.places import METRES_PER_DEGREE, distance_m
from tests.benchmarks.markdown import markdown_table
from tests.benchmarks.papers.methane import against_reference
from tests.edge.monitors.methane.drives import CLEAN_PPM, START_S, plumes_of, with_tracers, write_log
from tests.export.survey.streets import street

OWN_LEAK_WITHIN_M = 60.0
MIN_PASSES = 3
PASS_ENTERS_M, PASS_LEAVES_M = 40.0, 50.0
STREET_LEAK = (51.92272, 4.52488)
"""Where the peaks with ethane gather, 300 m north of Rotterdam's first source."""


@dataclass(frozen=True)
class Release:
    """One source at one rate, as one log saw it."""

    site: str
    start: str
    position: tuple[float, float]
    true_l_per_min: float
    leaks: list[LeakRow]
    """The verified ones that are near it, and nearer to it than to any other source, in order of rank."""
    passes: list[Pass]
    """Those of the source itself, in turn."""


def apart(one, other):
    return math.exp(abs(math.log(one / other)))


def mapped(logs, **facts):
    return findings_of(gather(logs, NO_BUNDLE, LogOptions(facts=SourceFacts(**facts))))


def read_truth(folder):
    with (folder / "truth.csv").open() as file:
        return [row | {"position": (float(row["lat"]), float(row["lon"]))} for row in csv.DictReader(file)]


def logs_of(folder, site):
    return sorted(folder.glob(f"{site}_*.csv"))


def source_of(position, truth):
    metres, source = min((distance_m(*position, *row["position"]), row["position"]) for row in truth)
    return source if metres <= OWN_LEAK_WITHIN_M else None


def _times_driven_past(findings, position):
    """Counted apart from the product's own passes, so that it cannot choose which releases it is judged on."""
    away_m = np.concatenate(
        [lengths(DrivenRoute(one).points_m - in_space_m(position)) for one in findings.survey.drives]
    )
    return len(set(np.cumsum(away_m > PASS_LEAVES_M)[away_m <= PASS_ENTERS_M]))


def _passes_of(findings, position):
    traces = findings.survey.traces
    near = {
        at: {
            0: [
                one
                for one in trace.sightings
                if one.position and distance_m(*one.position, *position) <= OWN_LEAK_WITHIN_M
            ]
        }
        for at, trace in enumerate(traces)
    }
    (passes,) = passes_at(traces, np.array([position]), near)
    return passes


def fit_detection(judged):
    """The most likely `detection.FITTED`, where each release in each log is one visit.

    Only plumes count, since the faint rises at Rotterdam's small releases may be gas from its large one.
    """

    def likelihood(release, fit):
        chances, weights = chances_of_a_pass(release.true_l_per_min, fit)
        return weights @ binom.pmf(sum(bool(one.sightings) for one in release.passes), len(release.passes), chances)

    return minimize(lambda fit: -sum(np.log(likelihood(one, fit)) for one in judged), (0, 1, 1), method="Nelder-Mead").x


def detection(judged, passes):
    """The stated chance, and the share that would not have been "not found", over every run of so many passes."""
    runs = [
        (
            chance_of_seeing(release.true_l_per_min, passes),
            any(one.seen for one in release.passes[first : first + passes]),
        )
        for release in judged
        for first in range(len(release.passes) - passes + 1)
    ]
    return np.mean(runs, axis=0)


def _detection_table(judged):
    rows = []
    for site, name in (("rotterdam", "Rotterdam, fitted"), ("utrecht1", "Utrecht, kept apart")):
        for least, most in pairwise((0, 0.6, 2.5, 6, 200)):
            if part := [one for one in judged if one.site == site and least < one.true_l_per_min <= most]:
                rates = " to ".join(dict.fromkeys(f"{end(one.true_l_per_min for one in part):g}" for end in (min, max)))
                rows.append((name, rates, *("{:.0%}, {:.0%}".format(*detection(part, n)) for n in (1, 2, 3))))
    fit = fit_detection([one for one in judged if one.site == "rotterdam"])
    headings = "Campaign", "L/min", "One pass: stated, seen", "Two", "Three"
    return f"{markdown_table(headings, rows)}\n\nRotterdam's fit is {fit.round(2).tolist()}."


def releases(folder, **facts):
    """Those with three or more passes. Each release's stretch of each log is mapped alone."""
    truth, judged = read_truth(folder), []
    with tempfile.TemporaryDirectory() as scratch:
        stretch = Path(scratch, "stretch.csv")
        for row in truth:
            for log in logs_of(folder, row["site"]):
                header, *lines = log.read_text().splitlines(keepends=True)
                if not (lines := [line for line in lines if row["start"] <= line < row["end"]]):
                    continue
                stretch.write_text("".join([header, *lines]))
                findings, position = mapped([stretch], **facts), row["position"]
                if _times_driven_past(findings, position) >= MIN_PASSES:
                    near = [leak for leak in findings.rows if source_of((leak.lat, leak.lon), truth) == position]
                    own = [leak for leak in near if leak.verified]
                    rate, passes = float(row["true_l_per_min"]), _passes_of(findings, position)
                    judged.append(Release(row["site"], row["start"], position, rate, own, passes))
    return judged


@dataclass(frozen=True)
class Figures:
    releases: int
    found: int
    duplicates: int
    place_error_m: float
    size_error: float
    in_range: int

    @classmethod
    def of(cls, judged):
        found = [(release, release.leaks[0]) for release in judged if release.leaks]
        return cls(
            len(judged),
            len(found),
            sum(len(release.leaks) - 1 for release, _ in found),
            median(distance_m(*release.position, leak.lat, leak.lon) for release, leak in found),
            median(apart(leak.emission_l_per_min, release.true_l_per_min) for release, leak in found),
            sum(
                leak.emission_low_l_per_min <= one.true_l_per_min <= leak.emission_high_l_per_min for one, leak in found
            ),
        )

    def cells(self):
        errors = f"{self.place_error_m:.0f} m", f"×{self.size_error:.1f}"
        return f"{self.found} of {self.releases}", str(self.duplicates), *errors, f"{self.in_range} of {self.found}"


def utrecht_disagreements(judged):
    """The factor between its two analysers' sizes, for each release."""
    sizes = defaultdict(list)
    for release in judged:
        if release.site == "utrecht1":
            sizes[release.position, release.start].append(release.leaks[0].emission_l_per_min)
    return [apart(*pair) for pair in sizes.values()]


def ethane_leaks(folder):
    """The street leak, and the leaks at the bottles. The file has only peaks, so each is played as one pass.

    All three gases are given one shape, which is the hardest case for telling a leak from the traffic over it.
    """
    peaks = np.loadtxt(folder / "ethane_at_peaks.csv", delimiter=",", skiprows=1, usecols=range(1, 6))
    along_m = np.arange(-200.0, 200.0, 10.0)
    lat, lon, *rises_ppb = peaks.T[:, :, None]
    ch4, ethane, co2 = (np.ravel(rise * np.exp(-0.5 * (along_m / 10) ** 2)) for rise in rises_ppb)
    noise = np.random.default_rng(0).normal(size=(2, len(ch4)))
    drive = {
        "time": START_S + np.ravel(3600 * np.arange(len(peaks))[:, None] + np.arange(len(along_m))),
        "lat": np.ravel(lat + along_m / METRES_PER_DEGREE),
        "lon": np.repeat(lon, len(along_m)),
        "CH4": CLEAN_PPM + ch4 / 1000,
        "C2H6 (ppb)": 2 + ethane + 0.3 * noise[0],
        "CO2 (ppm)": 420 + co2 / 1000 + noise[1],
    }
    with tempfile.TemporaryDirectory() as scratch:
        rows = mapped([write_log(Path(scratch, "peaks.csv"), drive)]).rows
    sources = dict.fromkeys(row["position"] for row in read_truth(folder) if row["site"] == "rotterdam")
    street_leak, *bottles = (
        min(rows, key=lambda row: distance_m(row.lat, row.lon, *place)) for place in (STREET_LEAK, *sources)
    )
    return street_leak, bottles


def _accuracy_table(judged):
    parts = {
        "Rotterdam, tuned on": [release for release in judged if release.site == "rotterdam"],
        "Utrecht, kept apart": [release for release in judged if release.site == "utrecht1"],
        "Both": judged,
    }
    headings = "Campaign", "Own verified leak", "Duplicates", "Place error", "Size error", "True rate in range"
    return markdown_table(headings, [(name, *Figures.of(part).cells()) for name, part in parts.items()])


def _threshold_table(data):
    folder, survey, rows = data / "releases", data / "methane_survey", []
    truth = read_truth(folder)
    logs = [log for site in dict.fromkeys(row["site"] for row in truth) for log in logs_of(folder, site)]
    for percent in (10, 5):
        figures = Figures.of(releases(folder, threshold_percent=percent))
        sightings = [one for log in logs for one in mapped([log], threshold_percent=percent).survey.sightings]
        stray = sum(source_of(one.position, truth) is None for one in sightings if one.position)
        public = mapped(sorted(survey.glob("*.dat")), inlet_delay_s=4, threshold_percent=percent)
        pairs, others = against_reference([one.plume for one in public.survey.sightings], survey)
        reference = f"{sum(plume is not None for _, plume in pairs)} of {len(pairs)}"
        rows.append((f"{percent}%", figures.cells()[0], str(stray), reference, str(len(others))))
    headings = "Releases found", "Plumes over 60 m from any release", "Public survey: reference peaks", "Other plumes"
    return markdown_table(("Threshold", *headings), rows)


def _origin_table(folder):
    def described(leak):
        return f"`{leak.origin or 'null'}`, ethane {leak.ethane_percent:.2f} ± {leak.ethane_uncertainty_percent:.2f}%"

    street_leak, bottles = ethane_leaks(folder)
    exhaust = plumes_of(with_tracers(street(*[{500: 0.5}] * 20), ch4_ppb_a_ppm_co2=5.0, lag_rows=1))
    co2_alone = mapped([folder / "rotterdam_g2301.csv"])
    truth = read_truth(folder)
    released = Counter(
        one.plume.origin for one in co2_alone.survey.sightings if one.position and source_of(one.position, truth)
    )
    rows = [
        ("Rotterdam's street leak", described(street_leak)),
        *((f"Bottled methane, source {number}", described(leak)) for number, leak in enumerate(bottles, 1)),
        (
            "Simulated exhaust",
            f"{sum(plume.origin == 'combustion' for plume in exhaust)} of {len(exhaust)} `combustion`",
        ),
        (
            "Real plumes of the releases, with CO2 and no ethane",
            f"{released['combustion']} of {released.total()} `combustion`",
        ),
    ]
    return markdown_table(("Source", "Origin"), rows)


def results(data: Path) -> str:
    judged = releases(data / "releases")
    factors = utrecht_disagreements(judged)
    agreement = f"Utrecht's analysers differ by a median of ×{median(factors):.2f}, and by ×{max(factors):.2f} at most."
    return "\n\n".join(
        [
            _accuracy_table(judged),
            agreement,
            _detection_table(judged),
            _threshold_table(data),
            _origin_table(data / "releases"),
        ]
    )


if __name__ == "__main__":
    print(results(Path(sys.argv[1])))
