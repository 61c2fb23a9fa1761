"""What is inferred about a table, and that the printed plan says the same."""

import math
import tomllib

import pytest

from edge.daemon.config import source_settings
from edge.recordings.plans import config_lines
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.logs import Log
from tests.firmware_bridge.formats.test_text import SAVED_AGAIN, fed, frames_of, read_file
from tests.support import json_lines, roadwatch


def table(header, rows):
    return "".join(f"{line}\n" for line in [header, *rows]).encode()


def scored(tmp_path, data, *options):
    (tmp_path / "log.csv").write_bytes(data)
    return json_lines(roadwatch("score", tmp_path / "log.csv", *options).stdout)


def one_plume(stamp, rate_hz):
    """Two minutes of clean air, with five seconds of gas in them."""
    gas = range(90 * rate_hz, 95 * rate_hz)
    return table("time,CH4", (f"{stamp(row)},{6 if row in gas else 1.95}" for row in range(120 * rate_hz)))


@pytest.mark.parametrize(
    ("stamp", "rate_hz"),
    [(lambda row: f"{36000.000123 + row / 40:.6f}", 40), (lambda row: 1013 + 100 * row + row % 2, 10)],
    ids=["seconds since midnight", "millis()"],
)
def test_a_plain_count_under_the_heading_time_gives_one_plume(tmp_path, stamp, rate_hz):
    (plume,) = (each for each in scored(tmp_path, one_plume(stamp, rate_hz)) if each.get("event") == "plume")
    assert plume["end"] - plume["start"] == pytest.approx(5, abs=0.2)


def test_a_count_that_may_be_seconds_or_milliseconds_is_refused_with_the_option():
    data = table("time,CH4", (f"{1013 + 20 * row},2" for row in range(20)))
    with pytest.raises(FormatError, match="--time-unit ms"):
        read_file(data)
    assert read_file(data, time_unit="ms")[1][1] == pytest.approx(1.033)


def test_a_percentage_in_a_methane_cell_is_converted(tmp_path):
    records = scored(tmp_path, table("time,CH4", (f"{row},{'2.0%' if row == 5 else 1.95}" for row in range(9))))
    assert max(record.get("methane", {}).get("ch4_ppm", 0) for record in records) == 20_000


def test_cells_that_carry_their_unit_are_numbers():
    (block,) = fed(make_decoder("csv"), table("time,engine,speed", (f"{row},2124RPM,48km/h" for row in range(3))))
    assert [channel.unit for channel in block.layout.channels] == ["RPM", "km/h"]
    assert frames_of([block])[0][2] == {"engine": 2124, "speed": 48}


@pytest.mark.parametrize("name", ["truck", "car", "van_id", "Vehicle"])
def test_each_name_for_a_vehicle_separates_them(name):
    (block,) = fed(make_decoder("csv"), table(f"time,{name},CH4", (f"{row},a,2" for row in range(3))))
    assert block.plan.vehicle_column == name


@pytest.mark.parametrize(("speed_m_s", "wind_column"), [(3, "Speed"), (11.1, None)])
def test_a_speed_beside_an_anemometer_is_the_winds_unless_the_track_bears_it_out(speed_m_s, wind_column):
    rows = (f"{row},2,{41 + row / 10_000},-97,{speed_m_s},1,{math.sin(row):.2f},90" for row in range(30))
    (block,) = fed(make_decoder("csv"), table("time,CH4,latitude,longitude,Speed (m/sec),U,V,Dir", rows))
    assert block.layout.wind_column == wind_column


@pytest.mark.parametrize("data", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_the_printed_plan_reads_the_rows_without_their_header(tmp_path, data):
    (tmp_path / "log.csv").write_bytes(data)
    block = list(Log(tmp_path / "log.csv"))[-1]
    settings = source_settings({"port": "port", **tomllib.loads("\n".join(config_lines(block.layout, block.plan)))})
    again = fed(settings.decoder(), *(line + b"\n" for line in block.raw))
    assert [frame[1:] for frame in frames_of(again)] == [frame[1:] for frame in frames_of([block])]
