import numpy as np
import pytest

from edge.recordings.clips import ClipTitle
from edge.recordings.recording import LogOptions
from firmware_bridge.errors import RoadwatchError
from tests.training.aps.workshop import HEALTHY, LEAKING, NAMES, train, visits, write_table
from training.aps.examples import read_training_examples
from training.table import read_table


def read_with(tmp_path, name, column, more_tables=(), **options):
    values, faulty = visits(200)
    rows = np.column_stack([values.astype(object), np.resize(np.array(column, object), 200)])
    table = write_table(tmp_path / "visits.csv", rows, faulty, names=(*NAMES, name))
    return read_training_examples([table, *more_tables], LogOptions(), label="class", positive="pos", **options)


@pytest.mark.parametrize("name", ["Truck ID", "id", "vehicle", "VehId", "TRUCKID", "WorkshopID", "UDI", "trip", "VIN"])
def test_a_column_that_is_named_like_an_id_is_left_out(tmp_path, name):
    examples = read_with(tmp_path, name, range(7))
    assert [channel.name for channel in examples.table.channels] == list(NAMES)
    assert list(examples.left_out.values()) == ["ids"]


@pytest.mark.parametrize("name", ["skid", "FLUID", "idle_time", "rpmIDLE", "trip_distance", "vehicle_speed", "driving"])
def test_a_counter_whose_name_only_resembles_an_id_is_kept(tmp_path, name):
    assert read_with(tmp_path, name, range(7)).table.channels[-1].name == name


def test_the_rows_own_number_is_left_out_under_any_name(tmp_path):
    assert len(read_with(tmp_path, "lfd", range(1, 201)).table.channels) == len(NAMES)


def test_trucks_are_told_apart_by_text_however_spelled_and_a_blank_is_a_truck_of_its_own(tmp_path):
    trucks = read_with(tmp_path, "rig", ["AB 1", "ab 1 ", "7", "7.0", ""], group="Rig").trucks
    assert trucks[:10].tolist() == [0, 0, 2, 2, 4, 0, 0, 2, 2, 9]


@pytest.mark.parametrize("name", ["VehId", "vehicle", "VIN", "car_id", "truck", "asset_id", "chassis", "Fleet No"])
def test_a_column_named_like_a_trucks_number_groups_the_rows_unasked(tmp_path, name):
    assert "200 rows of 20 trucks" in read_with(tmp_path, name, range(20)).describe()
    assert read_with(tmp_path, "depot_id", range(20)).trucks is None


def test_a_group_that_cannot_part_the_trucks_is_refused_if_asked_for_and_warned_of_if_not(tmp_path, caplog):
    older = write_table(tmp_path / "older.csv", *visits(60))
    with pytest.raises(RoadwatchError, match="--group names 'lorry'"):
        read_with(tmp_path, "truck", range(20), group="lorry")
    for column, more_tables in (range(20), [older]), ([7], []):
        with pytest.raises(RoadwatchError, match="in every table, and more than one truck"):
            read_with(tmp_path, "truck", column, more_tables, group="truck")
    assert read_with(tmp_path, "truck", range(20), [older]).trucks is None
    assert "each row is taken for a different truck" in caplog.text


def test_a_false_alarms_clip_teaches_it_away_and_is_in_no_test(tmp_path):
    table, clip = write_table(tmp_path / "visits.csv", *visits()), tmp_path / "clip.csv"
    tipper = [*LEAKING[:2], 400.0, 20.0, *HEALTHY[4:]]
    title = ClipTitle(vehicle="tipper", id="1", monitor="aps", kind="aps", time=0, label=False)
    rows = np.multiply(tipper, np.linspace(0.9, 1, 600)[:, None])
    np.savetxt(clip, rows, "%.1f", ",", header=f"{title.line()}\n{','.join(NAMES)}", comments="")
    examples, false_alarms = read_training_examples(
        [table, clip], LogOptions(), label="class", positive="pos"
    ).without_clips()
    assert (len(examples.table), len(false_alarms)) == (1200, 16)

    def flags(*logs):
        probe = write_table(tmp_path / "probe.csv", [tipper, LEAKING], ["?", "?"])
        model, _ = train(tmp_path / f"model-{len(logs)}", *logs)
        return [verdict.alarm for verdict in read_table([probe]).scored_by(model)[0]]

    assert (flags(table), flags(table, clip)) == ([True, True], [False, True])


def test_a_workshops_own_label_false_alarm_is_a_sound_row_and_no_clip(tmp_path):
    table = write_table(tmp_path / "visits.csv", visits(120)[0], ["pos", "neg", "false alarm"] * 40)
    examples, clip_rows = read_training_examples([table], LogOptions(), label="class", positive="pos").without_clips()
    assert (len(examples.table), examples.faulty.sum(), len(clip_rows)) == (120, 40, 0)


def test_copies_of_a_row_are_warned_of_and_count_as_one_truck(tmp_path, caplog):
    table = write_table(tmp_path / "visits.csv", *visits(200))
    trucks = read_training_examples([table] * 10, LogOptions(), label="class", positive="pos").trucks
    assert (trucks.reshape(10, -1) == trucks[:200]).all()
    assert len(set(trucks)) == 200
    assert "1,800 rows repeat another row's counters" in caplog.text
