from pathlib import Path

import pytest

from export.models.folder import read_model_folder, write_model_folder
from export.models.rules import read_rules
from tests.support import refusal, roadwatch

DBC = """BO_ 256 Lift: 8 Body
 SG_ Oil : 0|8@1+ (1,0) [0|255] "degC" Body
BA_DEF_ SG_ "SPN" INT 0 524287;
BA_ "SPN" SG_ 256 Oil 520200;
"""


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules.toml").write_text("")
    return tmp_path / "rules.toml"


def test_a_model_folder_that_finder_has_shown_can_be_replaced(tmp_path, rules):
    [model] = read_rules(rules, [])
    write_model_folder(tmp_path / "model", model, "old")
    (tmp_path / "model/.DS_Store").touch()
    write_model_folder(tmp_path / "model", model, "new")
    assert (tmp_path / "model/report.html").read_text() == "new"


def test_the_old_model_stays_if_the_new_one_cannot_take_its_place(tmp_path, rules, monkeypatch):
    [model], rename = read_rules(rules, []), Path.rename
    write_model_folder(tmp_path / "model", model, "old")

    def rename_unless_new(path, target):
        if path.name == "new":
            raise PermissionError
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_unless_new)
    with pytest.raises(PermissionError):
        write_model_folder(tmp_path / "model", model, "new")
    assert read_model_folder(tmp_path / "model") == model


def test_export_does_not_write_over_its_rules(rules):
    assert "also an input" in refusal("export", rules, "-o", rules)


def test_evaluate_says_that_rules_cannot_be_evaluated(tmp_path, rules):
    roadwatch("export", rules, "-o", tmp_path / "rules.bundle")
    (tmp_path / "log.csv").write_text("a,b\n1,2\n")
    assert "Rules are not trained" in refusal("evaluate", tmp_path / "rules.bundle", tmp_path / "log.csv")


@pytest.mark.parametrize("name", ["body.dbc", "body.txt"])
def test_a_dbc_file_of_any_name_gives_channels_and_names_for_codes(tmp_path, rules, name):
    (tmp_path / name).write_text(DBC)
    rules.write_text(f'dbc = "{name}"\n[rules.hot]\nchannel = "Oil"\nabove = 90\ntitle = "Hot"\n')
    limits, codes = read_rules(rules, [])
    assert "Oil" in [channel.name for channel in limits.model.spec.channels]
    assert list(codes.model.spec.names) == ["520200"]


def test_a_table_of_codes_may_hold_no_number_and_a_word_processors_line_break(tmp_path, rules):
    (tmp_path / "names.csv").write_bytes(b"Ours\r\ncode;name\r\nP1234;fuel\vpump\r\nP1235;\r\n")
    rules.write_text('codes_from = ["names.csv"]')
    assert read_rules(rules, [])[1].model.spec.names == {"P1234": "fuel pump"}
