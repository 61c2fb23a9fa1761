"""The methane paper's figures beside ours, on its own survey: `python -m tests.benchmarks.papers.methane DATA`."""

import csv
import statistics
import sys
from pathlib import Path

from edge.bundle.budget import DEFAULT_BUDGET_MIB, bundle_allowance_mib
from edge.monitors.kinds import NO_BUNDLE
from edge.monitors.methane.plumes import Plume
from edge.recordings.recording import LogOptions
from edge.recordings.replay import replay
from edge.scoring.facts import SourceFacts
from edge.scoring.records import FrameRecord, verdicts_of
from export.models.methane.command import SHARE_OF_BUNDLE_MEMORY
from export.models.methane.graph import estimated_memory_mib
from firmware_bridge.places import distance_m
from tests.benchmarks.markdown import markdown_table
from tests.edge.monitors.methane.drives import northward
from tests.edge.monitors.methane.drives import scored as score_drive
from training.methane.classifiers import CLASSIFIERS
from training.methane.factors import FactorAnalysis
from training.methane.features import ENVIRONMENT, F_OE, PLAIN_FACTORS
from training.methane.scoring import MEASURES
from training.methane.selection import choose_model
from training.methane.study import run_study
from training.methane.survey import read_survey

OPTIONS = LogOptions(facts=SourceFacts(inlet_delay_s=4.0))
CLEAN_AIR_PPM = 1.95
_ROUNDING_S = 0.002  # The reference times are rounded to a millisecond.

PAPER_ACCURACY = {
    F_OE: {"XGBoost": 95.1, "random forest": 95.1, "KNN": 95.0, "decision tree": 90.9, "naive Bayes": 65.7},
    PLAIN_FACTORS: {"XGBoost": 95.0, "random forest": 69.7, "KNN": 93.1, "decision tree": 56.7, "naive Bayes": 70.9},
    ENVIRONMENT: {"XGBoost": 88.4, "random forest": 88.7, "KNN": 84.9, "decision tree": 80.3, "naive Bayes": 64.8},
}


def scored(bundle, folder):
    """The survey's methane verdicts and plumes."""
    records = [record for records in replay(bundle, sorted(folder.glob("*.dat")), OPTIONS) for record in records]
    verdicts = [verdicts_of(record)["methane"] for record in records if isinstance(record, FrameRecord)]
    return verdicts, [record for record in records if isinstance(record, Plume)]


def against_reference(plumes, folder):
    """Each reference peak with the plume that overlaps it or None, and the plumes that overlap none."""
    with (folder / "reference_peaks.csv").open() as file:
        peaks = [{key: float(text) for key, text in row.items() if key != "file"} for row in csv.DictReader(file)]

    def overlap(plume, peak):
        return plume.start <= peak["end_epoch"] + _ROUNDING_S and plume.end >= peak["start_epoch"] - _ROUNDING_S

    pairs = [(peak, next((plume for plume in plumes if overlap(plume, peak)), None)) for peak in peaks]
    return pairs, [plume for plume in plumes if not any(overlap(plume, peak) for peak in peaks)]


def _level_table(folder):
    verdicts, plumes = scored(NO_BUNDLE, folder)
    pairs, others = against_reference(plumes, folder)
    found = [(peak, plume) for peak, plume in pairs if plume]
    offsets_m = [distance_m(peak["lat"], peak["lon"], plume.lat, plume.lon) for peak, plume in found if plume.lat]
    clean = [verdict.level for verdict in verdicts if verdict.ch4_ppm < CLEAN_AIR_PPM]
    leak = northward(3900, speed=0.0, peaks=dict.fromkeys(range(300, 3900), 10.0))
    lasting = [verdict.level for verdict in score_drive(leak)[0][300:]]
    rows = [
        ("Reference peaks overlapped", f"{len(found)} of {len(pairs)}"),
        ("Highest peak missed", f"{max(peak['max_ch4_ppm'] for peak, plume in pairs if not plume):.2f} ppm"),
        ("Other plumes", ", ".join(f"{ppm:.2f}" for ppm in sorted(plume.max_ch4_ppm for plume in others)) + " ppm"),
        ("Median distance from the reference position", f"{statistics.median(offsets_m):.1f} m"),
        (f"Frames under {CLEAN_AIR_PPM} ppm called `high`", f"{clean.count('high')} of {len(clean):,}"),
        ("Frames of a simulated hour parked at 10 ppm called `high`", f"{lasting.count('high'):,} of {len(lasting):,}"),
    ]
    return markdown_table(("`level`", "Result"), rows)


def _headline_table(survey, study):
    allowance_mib = SHARE_OF_BUNDLE_MEMORY * bundle_allowance_mib(DEFAULT_BUDGET_MIB)
    deployed = choose_model(survey, CLASSIFIERS["xgboost"], 0, allowance_mib, estimated_memory_mib)
    full = next(row for row in study.comparisons if (row.feature_set, row.classifier.title) == (F_OE, "XGBoost"))
    small = f"Deployed: {deployed.size.description}"
    rows = [
        ("As published", "random 70/30", "95.1%", "0.958", "0.028", "0.963"),
        ("The paper's size", "random 70/30", *full.on_random_split.measures()),
        (small, "random 70/30", *deployed.on_random_split.measures()),
        ("The paper's size", "unseen days", *full.on_unseen_periods.measures()),
        (small, "unseen days", *deployed.on_unseen_periods.measures()),
        ("Always the commonest class", "either", f"{full.on_unseen_periods.majority_share:.1%}", "", "", ""),
    ]
    return markdown_table(("F-OE with XGBoost", "Split", *MEASURES), rows)


def _study_table(study):
    rows = []
    for row in study.comparisons:
        published = PAPER_ACCURACY[row.feature_set].get(row.classifier.title)
        ours = f"{row.on_random_split.accuracy.value:.1%}", f"{row.on_unseen_periods.accuracy:.1%}"
        rows.append((row.feature_set, row.classifier.title, f"{published}%" if published else "", *ours))
    return markdown_table(("Inputs", "Classifier", "Published", "Random 70/30", "Unseen days"), rows)


def results(data: Path) -> str:
    folder = data / "methane_survey"
    survey = read_survey(sorted(folder.glob("*.dat")), OPTIONS, seed=0)
    study = run_study(survey, seed=0)
    medium_ppm, high_ppm = survey.class_cuts_ppm
    facts = (
        f"On {len(survey.labels):,} complete rows, KMO is {FactorAnalysis.fit(survey.values).kmo:.3f} (published: "
        f"0.541). The labels turn medium at {medium_ppm:.3f} ppm and high at {high_ppm:.3f} ppm."
    )
    searches = [
        (search.classifier.title, search.best.description, f"{search.on_random_split.accuracy.value:.1%}")
        for search in study.searches.values()
    ]
    search_table = markdown_table(("Parameter search", "Best on validation rows", "Random 70/30"), searches)
    return "\n\n".join([_level_table(folder), _headline_table(survey, study), facts, _study_table(study), search_table])


if __name__ == "__main__":
    print(results(Path(sys.argv[1])))
