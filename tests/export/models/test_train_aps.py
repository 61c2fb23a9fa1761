import re

import numpy as np
import pytest
from click.testing import CliRunner

from edge.recordings.recording import LogOptions
from export.graphs.proof import ProofError
from export.models.aps import graph as graphs
from export.models.aps.command import train_aps
from firmware_bridge.errors import RoadwatchError
from tests.export.survey.browser import chromium
from tests.support import json_lines, public_data, refusal, roadwatch
from tests.training.aps.workshop import NAMES, train, visits, workshop_model, write_table
from tests.training.pages import assert_reads_on_a_phone
from training.aps.evaluate import evaluate, flag_examples
from training.aps.examples import Examples, read_training_examples
from training.table import read_table


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "workshop.csv", *visits(600))


def read(*paths, positive="pos", **options):
    return read_training_examples(paths, LogOptions(), label="class", positive=positive, **options)


def outcome_on(model, path):
    return flag_examples(model, Examples.of(read_table([path], channels=model.spec.channels, label="class"), "pos"))


def test_a_fleets_own_table_trains_exports_scores_and_evaluates(tmp_path):
    def fleet_table(name, seed):
        values, faulty = visits(600, seed=seed)
        return write_table(tmp_path / name, values, np.where(faulty, "Air leak", "other").tolist(), label="Diagnosis")

    model, bundle, later = tmp_path / "model", tmp_path / "fleet.bundle", fleet_table("later.csv", 1)
    options = "--label", "diagnosis", "--positive", "air leak", "--check-cost", 20, "--miss-cost", 300, "--name", "air"
    assert "it catches" in roadwatch("train", "aps", fleet_table("first.csv", 0), "-o", model, *options).stdout
    assert (model / "report.html").read_text().count("data:image/png") == 3
    roadwatch("export", model, "-o", bundle)

    records = json_lines(roadwatch("score", later, "--bundle", bundle).stdout)
    flagged = np.array([record["air"]["fault"] is True for record in records if record["type"] == "frame"])
    faulty = visits(600, seed=1)[1]
    assert flagged[faulty].mean() > 0.85
    cost = 20 * (flagged & ~faulty).sum() + 300 * (~flagged & faulty).sum()
    (line,) = [line for line in roadwatch("evaluate", bundle, later).stdout.splitlines() if "Total cost" in line]
    assert line.endswith(f" {cost:,}")


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("recipe", ["cost", "paper"])
def test_each_recipe_and_library_gives_the_same_working_model_twice(tmp_path, table, recipe, library):
    for name in "ab":
        model, _ = train(tmp_path / name, table, "--recipe", recipe, "--library", library)
    for file in (tmp_path / "a").iterdir():
        assert file.read_bytes() == (tmp_path / "b" / file.name).read_bytes()
    outcome, _ = outcome_on(model, write_table(tmp_path / "later.csv", *visits(seed=1)))
    assert outcome.faults_caught().value > 0.7
    assert outcome.false_alarms().value < 0.2
    assert (model.spec.threshold == 0.5) == (recipe == "paper")


@pytest.mark.parametrize("recipe", [["--recipe", "cost"], ["--recipe", "paper", "--grid-search", "--grid-points", 2]])
def test_the_smallest_table_allowed_trains_and_is_told_not_to_trust_itself(tmp_path, recipe):
    model, verdict = train(tmp_path / "model", write_table(tmp_path / "few.csv", *visits(50, leak=2)), *recipe)
    assert "only 10 rows with a fault" in verdict or "Do not deploy it." in verdict
    assert outcome_on(model, write_table(tmp_path / "later.csv", *visits(seed=1, leak=2)))[0].auc().value > 0.9


def test_a_model_with_no_skill_says_so(tmp_path):
    _, verdict = train(tmp_path / "model", write_table(tmp_path / "noise.csv", *visits(600, leak=0)))
    assert ("Do not deploy it." in verdict, "roadwatch export" in verdict) == (True, False)


def test_a_good_model_is_to_be_deployed_and_its_report_reads_on_a_phone(tmp_path):
    train(tmp_path / "model", write_table(tmp_path / "workshop.csv", *visits(1500)))
    with chromium() as browser:
        (decision,) = assert_reads_on_a_phone(browser, tmp_path / "model/report.html")
    assert re.match(r"Deploy it.\s+On rows .* of the 120 rows with a fault, ", decision)
    assert re.search(r"At .*fault rate.*, that costs \d+% less than checking every truck.$", decision)


def test_a_column_that_gives_the_label_away_is_named_in_the_decision(tmp_path):
    values, faulty = visits(600)
    values[:, -1] = np.where(faulty, 250 + np.arange(600) % 90, np.nan)
    table = write_table(tmp_path / "workshop.csv", values, faulty, (*NAMES[:-1], "repair_price"))
    assert "repair_price alone gives the label away" in train(tmp_path / "model", table)[1].splitlines()[1]


def test_train_prints_the_columns_that_it_took_and_left_and_tests_on_unseen_trucks(tmp_path):
    values, faulty = visits(300)
    rows = [[f"KL {row % 60}", row * 7 % 11, "north", 3, *values[row, :3].tolist()] for row in range(300)]
    names = ["Plate", "job_id", "yard", "axles", *NAMES[:3]]
    table = write_table(tmp_path / "workshop.csv", np.array(rows, object), faulty, names)
    done = roadwatch("train", "aps", table, "-o", tmp_path / "model", "--group", "plate", "--exclude", "counter_0,")
    assert done.stderr.splitlines()[-5:] == [
        "Columns taken (2): duty, refills.",
        "Left out as ids: Plate, job_id.",
        "Left out as text or empty: yard.",
        "Left out as never changing: axles.",
        "Left out as asked: counter_0.",
    ]
    assert "On trucks that it did not see" in done.stdout


def test_compare_reports_every_recipe_beside_the_papers(tmp_path):
    table = write_table(tmp_path / "workshop.csv", *visits(300))
    assert "nested cross-validation" in train(tmp_path / "model", table, "--compare", "--grid-points", 2)[1]
    page = (tmp_path / "model/report.html").read_text()
    for method in "paper recipe, XGBoost", "best of 2 settings", "cost recipe, XGBoost", "resampled before the split":
        assert method in page


def test_a_lower_fault_rate_raises_the_threshold(tmp_path, table):
    usual, rare = train(tmp_path / "a", table)[0], train(tmp_path / "b", table, "--fault-rate", 0.005)[0]
    assert rare.spec.threshold > 3 * usual.spec.threshold


def test_labels_may_vary_in_case_and_spaces_and_unlabelled_rows_are_counted(tmp_path):
    labels = ["POS", " Pos ", "neg", "NEG ", "None", "", "na"] * 20
    examples = read(write_table(tmp_path / "table.csv", visits(140)[0], labels), positive="Pos")
    assert examples.faulty.tolist() == [True, True, False, False, False] * 20
    assert "no label were left out: 40" in examples.describe()


def test_a_numeric_label_matches_however_it_is_written(tmp_path):
    examples = read(write_table(tmp_path / "table.csv", visits(60)[0], ["1.0", "1", "0"] * 20), positive="1")
    assert examples.faulty.sum() == 40


def test_tables_with_other_columns_train_together_by_name(tmp_path, table):
    values, faulty = visits(100, seed=1)
    examples = read(table, write_table(tmp_path / "old.csv", values[:, 9::-1], faulty, NAMES[9::-1]))
    values[:, 10:] = np.nan
    np.testing.assert_array_equal(examples.table.values[600:], values)


def test_text_constant_and_excluded_columns_are_not_counters(tmp_path):
    values, faulty = visits(100)
    rows = [["truck", 7, number, duty] for number, duty in enumerate(values[:, 0].tolist())]
    path = write_table(tmp_path / "table.csv", np.array(rows, object), faulty, ["kind", "axles", "Truck ID", "duty"])
    assert [channel.name for channel in read(path, exclude=["truck_id"]).table.channels] == ["duty"]
    with pytest.raises(RoadwatchError, match="no such column"):
        read(path, exclude=["depot"])
    with pytest.raises(RoadwatchError, match="numbers that vary"):
        read(path, exclude=["truck_id", "duty"])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["neg"] * 100, "only one class, 'neg'"),
        (["pos"] * 100, "only one class, 'pos'"),
        (["yes", "no"] * 50, "No row has 'pos'.*'yes' .50.*--positive"),
        (["pos"] * 3 + ["neg"] * 97, "Too few rows.* 3 labelled"),
        (["pos", "neg"] * 10, "Too few rows"),
        (["na"] * 100, "No row has a label"),
    ],
)
def test_a_table_that_cannot_teach_gets_one_message(tmp_path, labels, message):
    with pytest.raises(RoadwatchError, match=message):
        read(write_table(tmp_path / "table.csv", visits(100)[0][: len(labels)], labels))


def test_a_refused_table_leaves_no_folder(tmp_path, table):
    assert "--label" in refusal("train", "aps", table, "-o", tmp_path / "model", "--label", "diagnosis")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "option", [["--miss-cost", "0"], ["--check-cost", "nan"], ["--fault-rate", "1.7"], ["--grid-search"]]
)
def test_options_that_make_no_sense_are_refused_by_name(tmp_path, table, option):
    done = CliRunner().invoke(train_aps, [str(table), "-o", str(tmp_path / "model"), *option])
    assert done.exit_code == 2
    assert option[0] in done.stderr


def test_a_graph_that_disagrees_is_never_written(tmp_path, table, monkeypatch):
    library_margins = graphs.raw_margins
    monkeypatch.setattr(graphs, "raw_margins", lambda *arguments: library_margins(*arguments) + 0.01)
    with pytest.raises(ProofError):
        train(tmp_path / "model", table)
    assert not (tmp_path / "model").exists()


def test_evaluate_takes_a_table_without_faults_and_counts_unknown_rows(tmp_path):
    values, _ = visits(100, leak=0)
    values[:7] = np.nan
    report = evaluate(workshop_model(), [write_table(tmp_path / "sound.csv", values, ["neg"] * 100)], LogOptions())
    assert "count as not flagged: 7" in report.text()


def test_the_public_table_with_absent_columns_is_scored_and_seldom_unknown(tmp_path):
    model, _ = train(tmp_path / "model", public_data("aps/train.csv"))
    outcome, unknown = outcome_on(model, public_data("aps/seven_columns_absent.csv"))
    assert outcome.faults_caught().value > 0.85
    assert outcome.false_alarms().value < 0.07
    assert unknown < 0.02 * len(outcome.faulty)
