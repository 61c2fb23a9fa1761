import pytest

from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.alarms import MAX_OPEN
from edge.scoring.pipeline import Pipeline
from firmware_bridge.logs import Log
from tests.edge.monitors.buses import Gateway
from tests.firmware_bridge.formats.vehicle.buses import IDLING, broadcast, dm1, lines
from tests.support import public_data

RED, AMBER, ENGINE_LAMP, DARK = 0x10, 0x04, 0x40, 0x00
WHEEL = 789, 5


class Truck(Gateway):
    second = 0

    def idle(self, seconds, *frames):
        """Each second has these frames."""
        first, self.second = self.second, self.second + seconds
        return self.hear(*(lines(IDLING, *frames, start_s=each, step_s=0.01) for each in range(first, self.second)))

    def lists(self, seconds, *codes, address=0, lamps=AMBER):
        return self.idle(seconds, *broadcast(dm1(*codes, lamps=lamps if codes else DARK), address))

    def coolant(self, seconds, byte):
        return self.idle(seconds, f"18FEEE00#{byte}FFFFFFFFFFFFFF")


def said(events):
    return [(event.event, event.address, event.spn, event.fmi) for event in events]


def test_each_code_comes_once_under_its_units_one_alarm_which_only_that_unit_ends():
    truck = Truck()
    raised = truck.idle(30, *broadcast(dm1((609, 9), (609, 12))), *broadcast(dm1(), 3))
    assert said(raised) == [("trouble_code", 0, 609, 9), ("trouble_code", 0, 609, 12)]
    assert (truck.verdicts["codes"].fault, truck.verdicts["codes"].active) == (True, 2)
    cleared = truck.lists(5, (609, 12)) + truck.lists(70)
    assert said(cleared) == [("trouble_code_cleared", 0, 609, 9), ("trouble_code_cleared", 0, 609, 12)]
    assert [event.phase for event in raised + cleared] == ["open", "update", "update", "close"]
    assert (len({event.id for event in raised + cleared}), cleared[-1].ended_by) == (1, "passed")
    assert truck.verdicts["codes"].fault is False


@pytest.mark.parametrize(
    ("lamps", "severity"), [(RED | AMBER, "urgent"), (AMBER, "service"), (ENGINE_LAMP, "service"), (DARK, "note")]
)
def test_a_code_reads_as_a_sentence_and_is_as_severe_as_its_lamp(lamps, severity):
    (raised,) = Truck().lists(30, WHEEL, address=11, lamps=lamps)
    assert (raised.title, raised.severity) == ("Brakes: front left wheel-speed sensor, open circuit", severity)
    assert ("SPN 789, FMI 5" in raised.detail, raised.occurrences) == (True, 1)


def test_an_unknown_code_still_names_its_unit_and_its_failure():
    assert Truck().lists(30, (9999, 5), address=11)[0].title == "Brakes: part 9999, open circuit"


def test_a_red_lamp_that_comes_later_makes_the_alarm_urgent():
    truck = Truck()
    (raised,), (worse,) = truck.lists(30, WHEEL), truck.lists(30, WHEEL, lamps=RED)
    assert (worse.id, worse.event, worse.severity) == (raised.id, "trouble_update", "urgent")


def test_a_code_that_flaps_is_one_intermittent_alarm():
    truck = Truck()
    events = truck.idle(30) + [each for _ in range(300) for each in truck.lists(1, WHEEL) + truck.lists(1)]
    assert [event.event for event in events] == ["trouble_code", "trouble_update"]
    assert events[-1].title.endswith("intermittent")
    (cleared,) = truck.lists(310)
    assert (cleared.id, cleared.count) == (events[0].id, 300)


def test_a_code_that_shows_briefly_at_key_on_calls_nobody_even_with_a_red_lamp():
    truck = Truck()
    events = truck.lists(6, WHEEL, lamps=RED) + truck.lists(70)
    assert [(event.event, event.severity) for event in events] == [
        ("trouble_code", "note"),
        ("trouble_code_cleared", "note"),
    ]


def test_a_code_whose_unit_falls_silent_on_a_live_bus_is_gone():
    truck = Truck()
    truck.lists(30, WHEEL)
    assert [event.ended_by for event in truck.idle(70)] == ["gone"]


def test_another_trailer_does_not_pass_the_first_ones_code():
    truck = Truck()
    truck.lists(30, WHEEL, address=200)
    truck.second += 600
    assert [event.ended_by for event in truck.lists(70, address=200)] == ["gone"]


def test_a_code_outlives_a_restart_and_another_units_good_news():
    truck = Truck()
    (raised,) = truck.lists(30, (110, 0))
    truck.second += 8 * 3600
    assert truck.restart() + truck.lists(5, address=3) + truck.lists(30, (110, 0)) == []
    assert [(event.id, event.ended_by) for event in truck.lists(70)] == [(raised.id, "passed")]


def test_a_bus_that_lists_no_codes_is_neither_healthy_nor_blind():
    truck = Truck()
    truck.idle(2)
    assert {(verdict.alarm, verdict.is_waiting) for verdict in truck.verdicts.values()} == {(None, True)}


def test_a_sensor_that_stays_marked_as_failed_is_a_fault_until_it_reads_again():
    truck = Truck()
    assert truck.coolant(2, "FE") + truck.coolant(5, "70") + truck.coolant(9, "FF") == []
    (raised,) = truck.coolant(20, "FE")
    assert (raised.event, raised.rule, raised.sensor) == ("fault_raised", "sensor_error", "coolant_temperature")
    truck.restart()
    (cleared,) = truck.coolant(3, "FF") + truck.coolant(70, "70")
    assert (cleared.event, cleared.id) == ("fault_cleared", raised.id)


def test_a_failed_sensor_and_the_code_that_reports_it_are_one_alarm():
    events = Truck().idle(30, "18FEEE00#FEFFFFFFFFFFFFFF", *broadcast(dm1((110, 3))))
    assert ({each.event for each in events}, len({each.id for each in events})) == ({"fault_raised", "trouble_code"}, 1)


def test_relearning_closes_a_units_codes():
    truck = Truck()
    truck.lists(30, (110, 0), address=9)
    assert said(truck.pipeline.relearn("codes")) == [("trouble_code_cleared", 9, 110, 0)]


def test_a_units_open_codes_are_limited():
    truck, many = Truck(), broadcast(dm1(*((spn, 3) for spn in range(1, 400))))
    assert len(truck.idle(30) + truck.hear(lines(*many, start_s=30, step_s=0.05))) == MAX_OPEN


def test_two_brief_error_marks_with_no_reading_between_them_are_no_fault():
    truck = Truck()
    assert truck.coolant(2, "FE") + truck.coolant(600, "FF") + truck.coolant(2, "FE") == []


def test_a_list_of_no_codes_does_not_hold_for_ever_on_a_live_bus():
    truck = Truck()
    truck.lists(1), truck.idle(20)
    assert truck.verdicts["codes"].fault is False
    truck.idle(20)
    assert (truck.verdicts["codes"].fault, truck.verdicts["codes"].active) == (None, None)


@pytest.mark.parametrize("name", ["diesel_at_idle", "parked_with_air"])
def test_a_real_bus_raises_nothing_urgent_and_each_code_is_in_words(name):
    pipeline = Pipeline(NO_BUNDLE)
    events = [
        each for block in Log(public_data(f"j1939/{name}.log.gz")) for each in pipeline.score("bus", block).events
    ]
    assert [each for each in events if getattr(each, "severity", None) == "urgent"] == []
    assert [each.what for each in events if each.event == "trouble_code" and each.what.startswith("part ")] == []
