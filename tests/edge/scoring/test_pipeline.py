import msgspec
import numpy as np
import pytest

from edge.monitors.kinds import NO_BUNDLE, bundle_of
from edge.monitors.methane.monitor import MethaneSpec
from edge.scoring.facts import SourceFacts
from edge.scoring.monitor import Bundle, LoadedModel
from edge.scoring.pipeline import BindingError, Pipeline
from firmware_bridge.channels import channel_of
from firmware_bridge.formats.nmea import NmeaDecoder
from firmware_bridge.frames import ArrayCells, Block, Layout

CLEAN_AIR = [1.9] * 40


def block_of(heading, values, start_s=0.0, *, arrival_s=None):
    headings = heading.split(",")
    values = np.array(values, dtype=float).reshape(-1, len(headings))
    rows = range(len(values))
    return Block(
        Layout("csv", tuple(map(channel_of, headings))),
        rows,
        [None if start_s is None else start_s + row for row in rows],
        ArrayCells(values),
        arrival_s=None if arrival_s is None else [arrival_s + row for row in rows],
    )


def levels(scored):
    return [verdict.level for verdict in scored.verdicts["methane"]]


def test_each_event_follows_the_frame_that_raised_it():
    records = Pipeline(NO_BUNDLE).score("car", block_of("CH4", [*CLEAN_AIR, 2.5, 6.0, *CLEAN_AIR])).records()
    started = [(records[index - 1].seq, record.seq) for index, record in enumerate(records) if hasattr(record, "event")]
    assert started[:2] == [(40, 40), (41, 41)]
    assert all(before == own for before, own in started)


def test_a_step_back_in_time_closes_the_plume_in_mid_block():
    block = block_of("CH4", [*CLEAN_AIR, 5.0, 5.0], 1000.0)
    block.time_s[-1] = 3.0
    events = Pipeline(NO_BUNDLE).score("car", block).events
    assert [(event.event, event.id) for event in events] == [
        ("plume_started", "methane-1"),
        ("plume", "methane-1"),
        ("plume_started", "methane-2"),
    ]


def test_a_frame_with_no_time_of_its_own_does_not_break_the_stream():
    block = block_of("CH4", [*CLEAN_AIR, 5.0, 5.0, 5.0], 1000.0)
    block.time_s[-2] = None
    assert [event.event for event in Pipeline(NO_BUNDLE).score("car", block).events] == ["plume_started"]


def test_a_swap_keeps_the_open_plume():
    pipeline = Pipeline(NO_BUNDLE)
    block = block_of("CH4", [*CLEAN_AIR, 5.0, 5.0])
    (started,) = pipeline.score("car", block[:41]).events
    assert pipeline.swap(Bundle("new", (LoadedModel(MethaneSpec(), {}),))) == []
    assert pipeline.score("car", block[41:]).frames[0].bundle == "new"
    assert [(event.event, event.id, event.start) for event in pipeline.close()] == [("plume", started.id, 40.0)]


def test_a_swap_to_a_bundle_without_the_monitor_closes_its_plume():
    pipeline = Pipeline(NO_BUNDLE)
    pipeline.score("car", block_of("CH4", [*CLEAN_AIR, 5.0]))
    events = pipeline.swap(Bundle("new", (LoadedModel(MethaneSpec(name="other"), {}),)))
    assert [(event.event, event.monitor) for event in events] == [("plume", "methane")]


def test_facts_map_a_column_and_its_unit():
    facts = SourceFacts(channels={"ch4": "Gas A"}, units={"CH4": "ppb"})
    scored = Pipeline(NO_BUNDLE, facts).score("car", block_of("Gas A", [1900]))
    assert scored.verdicts["methane"][0].ch4_ppm == pytest.approx(1.9)


def test_methane_that_starts_like_ppb_is_refused_but_a_later_2000_ppm_is_high():
    with pytest.raises(BindingError, match="--unit CH4=ppb"):
        Pipeline(NO_BUNDLE).score("car", block_of("CH4", [0, 1950]))
    assert levels(Pipeline(NO_BUNDLE).score("car", block_of("CH4", [1.9, 2000]))) == ["low", "high"]


def test_a_daemon_hears_of_doubtful_methane_and_gets_unknown_meanwhile():
    problems = []
    scored = Pipeline(NO_BUNDLE, on_problem=problems.append).score("car", block_of("CH4", [1950, 1951]))
    assert (levels(scored), len(problems)) == (["unknown", "unknown"], 1)


def test_a_configured_monitor_that_cannot_bind_is_an_error():
    with pytest.raises(BindingError, match="'methane' cannot read car: it has no CH4"):
        Pipeline(NO_BUNDLE, SourceFacts(monitors=("methane",))).score("car", block_of("rpm", [800]))


def test_two_columns_of_one_name_are_not_chosen_between():
    with pytest.raises(BindingError, match="Two columns are named 'CH4'"):
        Pipeline(NO_BUNDLE).score("car", block_of("CH4,CH4", [1.9, 5.0]))


def test_one_source_lends_positions_to_another_until_they_are_old():
    pipeline = Pipeline(NO_BUNDLE)
    pipeline.score("gps", block_of("lat,lon", [33.5, -86.8], 5e8, arrival_s=100.0))
    frames = pipeline.score("analyser", block_of("CH4", [1.9] * 8, None, arrival_s=100.5)).frames
    assert [msgspec.to_builtins(frame)["methane"].get("lat") for frame in frames] == [33.5] * 5 + [None] * 3


def test_a_plume_that_was_open_when_the_state_was_saved_is_closed_by_the_next_run():
    pipeline = Pipeline(NO_BUNDLE)
    started = pipeline.score("car", block_of("CH4", [*CLEAN_AIR, 4.0, 650.0, 200.0])).events[0]
    saved = pipeline.save()
    assert pipeline.save() == {}
    restarted = Pipeline(NO_BUNDLE)
    (plume,) = restarted.restore(saved)
    assert (plume.event, plume.id, plume.source, plume.monitor) == ("plume", started.id, "car", "methane")
    assert (plume.start, plume.end, plume.max_ch4_ppm, plume.seq) == (40, 42, 650, 42)
    assert Pipeline(NO_BUNDLE).restore(restarted.save()) == []


def test_a_damaged_state_costs_only_itself(caplog):
    pipeline = Pipeline(NO_BUNDLE)
    assert pipeline.restore({("car", "methane"): b"\xc1"}) == []
    assert "damaged" in caplog.text
    assert levels(pipeline.score("car", block_of("CH4", [1.9]))) == ["low"]


def test_the_methane_level_runs_under_a_bundle_that_has_no_methane_model():
    other, block = bundle_of("trucks", []), block_of("CH4", [*CLEAN_AIR, 9.0])
    assert [event.level for event in Pipeline(other).score("car", block).events] == ["high"]
    assert Pipeline(other, SourceFacts(monitors=())).score("car", block).verdicts == {}
    renamed = bundle_of("survey", [LoadedModel(MethaneSpec(name="leaks"), {})])
    assert list(Pipeline(renamed).score("car", block).verdicts) == ["leaks"]


def test_a_receiver_that_has_never_had_a_fix_marks_the_analysers_frames():
    pipeline, air = Pipeline(NO_BUNDLE), block_of("CH4", [1.9])
    (no_fix,) = NmeaDecoder().feed(b"$GPRMC,120000,V,,,,,,,020127,,*34\r\n")
    no_fix.arrival_s = air.arrival_s = [5.0]
    pipeline.score("gps", no_fix)
    assert pipeline.score("car", air).verdicts["methane"][0].marks == ("no_gps_fix",)
