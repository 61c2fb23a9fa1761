import re

import pytest

from edge.bundle.archive import open_archive
from tests.edge.monitors.methane.drives import northward, survey_days, write_log
from tests.export.survey.browser import chromium
from tests.support import json_lines, public_data, refusal, roadwatch
from tests.training.pages import assert_reads_on_a_phone
from training.methane.classifiers import CLASSIFIERS
from training.methane.features import FEATURE_SETS


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a log of a site whose clean air is high, and its model and bundle."""
    folder = tmp_path_factory.mktemp("methane")
    write_log(folder / "site.csv", survey_days(clean_ppm=2.9))
    roadwatch("train", "methane", "site.csv", "-o", "model", cwd=folder)
    roadwatch("export", "model", "-o", "site.bundle", cwd=folder)
    return folder


def test_the_bundle_knows_the_sites_clean_air(trained):
    def first_frame(*bundle):
        return json_lines(roadwatch("score", "site.csv", *bundle, cwd=trained).stdout)[0]["methane"]

    assert (first_frame()["level"], first_frame()["foe_level"]) == ("medium", None)
    assert first_frame("--bundle", "site.bundle").items() >= {"level": "low", "foe_level": "high"}.items()


def test_evaluate_measures_added_plumes_and_foe_level_on_new_logs(trained):
    write_log(trained / "new.csv", survey_days(clean_ppm=2.9, seed=1))
    text = roadwatch("evaluate", "site.bundle", "new.csv", cwd=trained).stdout
    assert re.search(r"0\.1 ppm +0%", text)
    assert re.search(r"2 ppm +100% .* 100%", text)
    assert float(re.search(r"right on ([\d.]+)%", text)[1]) > 85
    write_log(trained / "bare.csv", northward())
    assert "was not measured" in roadwatch("evaluate", "site.bundle", "bare.csv", cwd=trained).stdout


def test_compare_reports_the_whole_study_and_writes_the_very_same_model(trained):
    roadwatch("train", "methane", "site.csv", "-o", "compared", "--compare", cwd=trained)
    for name in ("foe.onnx", "model.json"):
        assert (trained / "compared" / name).read_bytes() == (trained / "model" / name).read_bytes()
    page = (trained / "compared" / "report.html").read_text()
    for feature_set in FEATURE_SETS:
        for classifier in CLASSIFIERS.values():
            assert page.count(f"<td>{classifier.title}</td><td>{feature_set}</td>") == 2
    assert all(words in page for words in ("KMO", "Bartlett", "Communality", "unseen days", "parameter search"))


def test_one_day_of_methane_alone_trains_and_says_what_it_lacked(tmp_path):
    drive = survey_days(1, 300)
    log = write_log(tmp_path / "log.csv", {"CH4 (ppb)": drive["CH4"] * 1000})
    said = roadwatch("train", "methane", log, "-o", tmp_path / "model", "--classifier", "knn").stdout
    assert all(words in said for words in ("KNN", "do not span several days", "0 of the paper's 15", "1.95 ppm"))


def test_logs_from_beside_a_source_do_not_clear_the_level_for_the_road(tmp_path):
    log = write_log(tmp_path / "log.csv", survey_days(1, 400, clean_ppm=6))
    said = roadwatch("train", "methane", log, "-o", tmp_path / "model", "--classifier", "decision-tree").stdout
    assert said.splitlines()[1].startswith("  Check the methane level on a drive in clean air before you deploy it.")


def test_a_log_with_no_methane_is_refused_and_nothing_is_written(tmp_path):
    log = write_log(tmp_path / "log.csv", {name: column for name, column in northward().items() if name != "CH4"})
    assert "no CH4 column" in refusal("train", "methane", log, "-o", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_the_public_survey_meets_the_papers_accuracy_and_its_model_fits_as_estimated(tmp_path):
    said = roadwatch("train", "methane", public_data("methane_survey"), "-o", tmp_path / "model").stdout
    assert float(re.search(r"gives up ([\d.]+) points", said)[1]) <= 1
    assert float(re.search(r"random split it is right on ([\d.]+)%", said)[1]) >= 95
    with chromium() as browser:
        level, foe_level = assert_reads_on_a_phone(browser, tmp_path / "model/report.html")
    assert level.startswith("Deploy it, and act on its methane level.")
    assert re.match(r"Do not act on its second opinion.\s+On unseen days.* worse than guessing", foe_level)
    roadwatch("export", tmp_path / "model", "-o", tmp_path / "survey.bundle")
    with open_archive(tmp_path / "survey.bundle") as archive:
        assert archive.manifest.memory_mib == pytest.approx(float(re.search(r"about ([\d.]+) MiB", said)[1]), rel=0.3)
