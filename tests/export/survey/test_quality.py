import numpy as np
import pytest

from export.survey.rows import LeakRow
from tests.edge.monitors.methane.drives import LON, faulty, noisy, north_of_start
from tests.export.survey.streets import metres_of, street, surveyed

NOISE = np.random.default_rng(1).normal(size=600)


@pytest.mark.parametrize(
    ("change", "quality", "words"),
    [
        ({}, "good", ""),
        ({"CH4": 2 + 0.04 * NOISE}, "good", ""),
        ({"CH4": 2 + 0.09 * NOISE}, "doubtful", "Its noise is 0.09 ppm"),
        ({"CH4": 2.4 + 0.3 * NOISE}, "unusable", "Its noise is"),
        ({"CH4": 3.55 + 0.003 * NOISE}, "doubtful", "baseline rested at 3.55 ppm"),
        ({"CH4": 1.6 + 0.003 * NOISE}, "doubtful", "baseline is 1.60 ppm"),
        ({"CH4": np.where(np.arange(600) % 50 == 49, 1.6, 2 + 0.003 * NOISE)}, "doubtful", "12 dropouts"),
        ({"CH4": np.full(600, 0.2)}, "unusable", "no methane level"),
        ({"INST_STATUS": np.repeat([707, 963], 300)}, "doubtful", "status flags were raised on 50%"),
        ({"speed": np.full(600, 36.0)}, "doubtful", "track disagrees with the speed on 100%"),
        ({"lat": np.full(600, np.nan)}, "unusable", "No frame has a position"),
    ],
)
def test_a_drive_has_a_quality_with_its_reasons(tmp_path, change, quality, words):
    (drive,) = surveyed(tmp_path, noisy(600) | change).survey.drives
    assert drive.quality == quality
    assert words in " ".join(drive.doubts)


def test_a_faulty_analyser_gives_the_clean_list_with_that_doubt_and_its_first_kilometre_is_blind(tmp_path):
    drive = street(*[{500: 4.0}] * 2, turns_m=(-3000, 3000))
    (clean,) = surveyed(tmp_path, drive).rows
    readings = faulty(drive["CH4"])
    readings[500:700] = drive["CH4"][500:700]  # It reads true for some minutes.
    findings = surveyed(tmp_path, drive | {"CH4": readings})
    assert [(round(metres_of(row), -1), row.verified, row.data_quality) for row in findings.rows] == [
        (500, True, "doubtful")
    ]
    assert findings.rows[0].emission_l_per_min == pytest.approx(clean.emission_l_per_min, rel=0.1)
    assert (findings.area_sources, findings.coverage.blind_km > 1) == ([], True)


def test_an_analyser_that_goes_deaf_or_reads_low_beside_another_is_named_and_clears_nothing(tmp_path):
    hearing = street(*[{500: 4.0}] * 8)
    earlier = [LeakRow(lat=north_of_start(200), lon=LON, emission_l_per_min=20)]
    findings = surveyed(tmp_path, hearing, street(*[{500: 4.0}] * 3, *[{}] * 5), previous=earlier)
    assert [list(drive.doubts) for drive in findings.survey.drives] == [
        [],
        ["It was deaf to 5 plumes that log0.csv saw from the same car"],
    ]
    assert findings.rows[0].emission_l_per_min == surveyed(tmp_path, hearing).rows[0].emission_l_per_min
    assert findings.rows[1].passes_driven == 8

    findings = surveyed(tmp_path, hearing, street(*[{500: 1.2}] * 8), previous=earlier)
    assert "reads 30% of its plumes" in " ".join(findings.survey.drives[1].doubts)
    assert findings.rows[1].status == "unclear"


def test_a_plume_on_a_line_that_was_ruled_across_a_gap_in_the_fixes_has_no_position(tmp_path):
    drive = noisy(600)
    drive["CH4"][[100, 330]] = 9.0
    drive["lat"] = north_of_start(np.cumsum(np.repeat([10, 3.3, 10], [300, 70, 230])))
    findings = surveyed(tmp_path, drive)
    assert ([metres_of(row) for row in findings.rows], len(findings.unplaced)) == ([1010], 1)
