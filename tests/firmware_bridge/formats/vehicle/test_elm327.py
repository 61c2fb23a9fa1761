import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_bridge.formats.vehicle.elm327 import Elm327Decoder
from tests.firmware_bridge.formats.vehicle.buses import reports_of, rows_of

RUNNING = {
    "0100": "SEARCHING...\r7E8 06 41 00 88 18 00 01\r7E9 06 41 00 00 08 00 00",  # 01, 05, 0C, 0D and 20
    "0120": "7E8 06 41 20 00 02 00 00",  # 2F
    "0101": "7E8 06 41 01 00 07 65 00",
    "0105": "7E8 03 41 05 7B",
    "010C": "7E8 04 41 0C 1A F8",
    "010D": "7E9 03 41 0D 31\r7E8 03 41 0D 32",
    "012F": "7E8 03 41 2F FF",
    "03": "7E8 04 43 01 01 33",
    "ATRV": "14.1V",
}
STOPPED = RUNNING | {"010C": "7E8 04 41 0C 00 00", "010D": "7E8 03 41 0D 00", "ATRV": "12.6V"}
ASLEEP = {"0100": "SEARCHING...\rUNABLE TO CONNECT", "ATRV": "12.6V"}


class Car:
    """Answers from a table, by a clock of its own."""

    def __init__(self):
        self.decoder, self.now_s = Elm327Decoder(), 100.0

    def run(self, answers, for_s):
        """The requests with their times from now, and the blocks."""
        start_s, asked, blocks = self.now_s, [], []
        while (due_s := max(self.decoder.next_request_s, self.now_s + 0.02)) < start_s + for_s:
            self.now_s = due_s
            command = self.decoder.request(due_s).decode().strip()
            asked.append((due_s - start_s, command))
            reply = answers.get(command, "OK" if command.startswith("AT") else "NO DATA")
            blocks += self.decoder.feed(f"{reply}\r\r>".encode()) if reply is not None else []
        return asked, blocks


def to_the_car(asked):
    return [at_s for at_s, command in asked if not command.startswith("AT")]


def read(reply):
    blocks = Elm327Decoder().feed(reply.encode() + b"\r\r>")
    return rows_of(blocks), [(report.address, report.codes) for report in reports_of(blocks)]


def test_it_asks_only_for_what_the_car_lists_and_takes_the_engine_units_word():
    asked, blocks = Car().run(RUNNING, 30)
    assert {command for _, command in asked} == {"ATZ", "ATE0", "ATH1", "ATSP0", *RUNNING}
    assert {item for row in rows_of(blocks) for item in row.items()} == {
        *(("engine_speed", 1726), ("vehicle_speed", 50), ("coolant_temperature", 83)),
        *(("fuel_level", 100), ("battery_voltage", 14.1), ("trouble_codes", 1)),
    }
    assert [report.codes for report in reports_of(blocks)] == [("P0133",)] * 3


def test_no_data_clears_the_codes_only_if_the_car_counts_none():
    for count, expected in (("00", [()]), ("81", [])):
        _, blocks = Car().run(RUNNING | {"03": "NO DATA", "0101": f"7E8 06 41 01 {count} 07 65 00"}, 5)
        assert [report.codes for report in reports_of(blocks)] == expected


@pytest.mark.parametrize("parked", [STOPPED, ASLEEP], ids=["key on", "key off"])
def test_it_backs_off_when_the_engine_stops_and_wakes_with_the_alternator(parked):
    car = Car()
    car.run(RUNNING, 20)
    second_hour = [at_s for at_s in to_the_car(car.run(parked, 7200)[0]) if at_s > 3600]
    assert len({round(at_s / 60) for at_s in second_hour}) <= 3
    assert car.run(parked, 3600)[1] == []
    asked, blocks = car.run(RUNNING, 10)
    assert (to_the_car(asked)[0] < 5, len(blocks) > 50) == (True, True)


def test_without_a_voltage_it_still_tries_each_minute():
    times_s = to_the_car(Car().run(ASLEEP | {"ATRV": "?"}, 1200)[0])
    assert 59 < times_s[-1] - times_s[-2] < 65


def test_a_hybrid_that_drives_with_its_engine_off_is_still_read():
    assert len(to_the_car(Car().run(STOPPED | {"010D": "7E8 03 41 0D 20"}, 60)[0])) > 500


def test_a_car_that_never_answers_gives_no_frames_and_says_why():
    car = Car()
    assert car.run(ASLEEP, 60)[1] == []
    assert "UNABLE TO CONNECT" in car.decoder.why_asleep


@pytest.mark.parametrize(
    "reply", [None, "STOPPED", "7E8 04 41 0C 1A F8\r>"], ids=["none", "interrupted", "two prompts"]
)
def test_any_doubt_about_the_adapter_is_followed_by_a_reset(reply):
    commands = [command for _, command in Car().run(RUNNING | {"010C": reply}, 20)[0]]
    assert commands[commands.index("010C") + 1] == "ATZ"


@pytest.mark.parametrize(
    "reply",
    [
        "7E804410C1AF8",
        "010C\r18 DA F1 10 04 41 0C 1A F8 AA AA AA",
        "48 6B 10 41 0C 1A F8 22",
        "84 F1 11 41 0C 1A F8 E5",
        "41 0C 1A F8",
    ],
)
def test_a_reading_on_each_kind_of_bus(reply):
    assert read(reply) == ([{"engine_speed": 1726}], [])


@pytest.mark.parametrize("reply", ["NO DATA", "?", "7E8 04 41 0C 1A", "7E8 03 7F 01 12", "7E8 10 08 43 03 01 33 C1 00"])
def test_a_refusal_or_a_cut_reply_gives_nothing(reply):
    assert read(reply) == ([], [])


def test_codes_from_several_units_and_over_several_lines():
    on_can = "7E8 10 08 43 03 01 33 C1 00\r7E9 02 43 00\r7E8 21 52 0A 00 00 00 00 00"
    assert read(on_can)[1] == [(0x7E8, ("P0133", "U0100", "C120A")), (0x7E9, ())]
    older = "48 6B 10 43 01 33 03 00 03 01 AA\r48 6B 10 43 81 02 00 00 00 00 BB"
    assert read(older)[1] == [(0x10, ("P0133", "P0300", "P0301", "B0102"))]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(list(RUNNING)), st.text("0123478EF >\r.V", max_size=30)))
def test_whatever_it_hears_it_only_ever_reads(answers):
    asked, _ = Car().run(RUNNING | answers, 15)
    assert all(re.fullmatch("AT(Z|E0|H1|SP0|RV)|01[0-9A-F]{2}|03", command) for _, command in asked)


@pytest.mark.parametrize("volts", ["12.8V", "12.3V"], ids=["a slight rise", "an alternator that rests"])
def test_a_start_that_hardly_moves_the_battery_is_watched_at_once(volts):
    car = Car()
    car.run(RUNNING, 20)
    car.run(ASLEEP, 18 * 60)
    assert len(car.run(RUNNING | {"ATRV": volts}, 10)[1]) > 50


def test_a_voltage_that_flickers_does_not_keep_the_car_awake():
    car = Car()
    car.run(ASLEEP, 3600)
    asked = [car.run(ASLEEP | {"ATRV": volts}, 3)[0] for volts in ["12.6V", "12.5V", "12.6V", "12.7V"] * 300]
    assert len([at_s for part in asked for at_s in to_the_car(part)]) <= 3


@pytest.mark.parametrize("replies", [{"03": "NO DATA"}, {"0101": "7E8 06 41 01 81 07 65 00"}])
def test_stored_replies_give_the_same_codes_and_lamps_again(replies):
    _, live = Car().run(RUNNING | replies, 15)
    again = Elm327Decoder().replay(b"", None, [raw for block in live for raw in block.raw])
    assert reports_of(live)
    assert (rows_of(again), reports_of(again)) == (rows_of(live), reports_of(live))
