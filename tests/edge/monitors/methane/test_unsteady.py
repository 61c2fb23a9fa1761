import numpy as np
import pytest

from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.pipeline import Pipeline
from edge.scoring.records import encode_lines
from tests.edge.monitors.methane.drives import START_S, as_block, faulty, noisy, plumes_of, scored, with_tracers


def faults(events):
    return [(event.phase, getattr(event, "rule", None)) for event in events if event.event.startswith("fault")]


def test_an_offset_and_dropouts_are_one_fault_which_ends_after_ten_sound_minutes():
    drive = noisy(3000)
    drive["CH4"][:2000] = faulty(drive["CH4"][:2000])
    verdicts, events = scored(drive)
    assert faults(events) == [("open", "baseline"), ("close", None)]
    assert {verdict.level for verdict in verdicts[200:]} == {"low", "unknown"}
    assert {verdict.level for verdict in verdicts[200:] if verdict.ch4_ppm < 1.8} == {"unknown"}
    assert verdicts[-1].background_ppm == pytest.approx(2.0, abs=0.01)
    assert encode_lines(events) == encode_lines(scored(drive, cuts=range(0, 3000, 7))[1])


@pytest.mark.parametrize(("dropouts", "raised"), [(4, []), (5, [("open", "dropouts")])])
def test_dropouts_alone_are_a_fault_once_they_keep_coming(dropouts, raised):
    drive = noisy(600)
    drive["CH4"][100 : 100 + 50 * dropouts : 50] = 1.6
    assert faults(scored(drive)[1]) == raised


def test_a_city_whose_air_is_high_for_kilometres_is_background_and_no_fault():
    drive = noisy(600)
    drive["CH4"] += 0.9
    verdicts, events = scored(drive)
    assert ({verdict.level for verdict in verdicts[120:]}, faults(events)) == ({"low"}, [])


def test_driving_through_one_large_plume_after_another_is_no_baseline():
    drive = noisy(1000)
    drive["CH4"] += np.maximum(5 + 8 * np.sin(np.arange(1000) / 4.5), 0)
    verdicts, events = scored(drive)
    assert (max(verdict.background_ppm for verdict in verdicts), faults(events)) == (2.5, [])


def test_a_dropout_neither_splits_a_plume_nor_changes_its_origin_and_an_offset_changes_no_size():
    drive = noisy(600)
    drive["CH4"][400:416] += 2.0
    drive = with_tracers(drive, 3.0)
    (clean,) = plumes_of(drive)
    drive["CH4"] += 1.55
    assert plumes_of(drive)[-1].area_ppm_m == pytest.approx(clean.area_ppm_m, rel=0.01)
    drive["CH4"][404:411] = drive["CH4"][385:395] = 1.6
    (plume,) = [plume for plume in plumes_of(drive) if plume.start > START_S + 200]
    assert (plume.origin, plume.marks) == ("gas", ("ch4_dropout", "high_baseline"))
    assert plume.ethane_percent == pytest.approx(3.0, abs=0.1)
    assert plume.area_ppm_m < clean.area_ppm_m


def test_the_baseline_outlives_a_restart_and_a_lasting_leak_still_alarms_above_it():
    drive = noisy(1500)
    drive["CH4"] += np.repeat([1.55, 6.0], [400, 1100])
    drive["lat"][300:], drive["speed"][300:] = drive["lat"][300], 0.0
    first, second = Pipeline(NO_BUNDLE), Pipeline(NO_BUNDLE)
    first.score("van", as_block(drive)[:300])
    second.restore(first.save())
    verdicts = second.score("van", as_block(drive)[300:]).verdicts["methane"]
    assert [verdict.level for verdict in verdicts] == ["low"] * 100 + ["high"] * 1100


def test_an_anemometers_speed_is_not_the_vehicles():
    drive = noisy(100)
    drive["CH4"][50] = 4.0
    wind = drive | {"speed": np.full(100, 2.0), "U": np.ones(100), "V": np.ones(100)}
    assert plumes_of(wind)[0].area_ppm_m == pytest.approx(plumes_of(drive)[0].area_ppm_m, rel=0.01)
    assert plumes_of(wind, channels={"speed": "speed"})[0].area_ppm_m == pytest.approx(4.0, rel=0.01)
