from edge.scoring.alarms import MAX_OPEN
from tests.edge.monitors.buses import Gateway
from tests.firmware_bridge.formats.vehicle.buses import IDLING, broadcast, dm1, lines


def said(events):
    return [(event.event, event.address, event.spn, event.fmi) for event in events]


def coolant(byte, count, start_s):
    return lines(*[f"18FEEE00#{byte}FFFFFFFFFFFFFF"] * count, start_s=start_s, step_s=1)


def test_a_code_is_one_episode_and_only_its_own_unit_ends_it():
    gateway = Gateway()
    raised = gateway.hear(lines(*[*broadcast(dm1((609, 9), (609, 12))), *broadcast(dm1(), 3)] * 5))
    assert said(raised) == [("trouble_code", 0, 609, 9), ("trouble_code", 0, 609, 12)]
    assert (gateway.verdicts["codes"].fault, gateway.verdicts["codes"].active) == (True, 2)
    cleared = gateway.hear(lines(*broadcast(dm1((609, 12))), *broadcast(dm1()) * 3, start_s=10))
    assert said(cleared) == [("trouble_code_cleared", 0, 609, 9), ("trouble_code_cleared", 0, 609, 12)]
    assert [event.id for event in cleared] == [event.id for event in raised]
    assert gateway.verdicts["codes"].fault is False


def test_a_code_outlives_a_restart_and_another_units_good_news():
    gateway = Gateway()
    (raised,) = gateway.hear(lines(*broadcast(dm1((110, 0)))))
    assert gateway.restart() + gateway.hear(lines(*broadcast(dm1(), 3), start_s=60)) == []
    assert gateway.verdicts["codes"].fault is True
    (cleared,) = gateway.hear(lines(*broadcast(dm1((110, 0))), *broadcast(dm1()), start_s=61))
    assert cleared.id == raised.id


def test_a_bus_that_lists_no_codes_is_neither_healthy_nor_blind():
    gateway = Gateway()
    gateway.hear(lines(IDLING, IDLING))
    assert [(verdict.alarm, verdict.is_waiting) for verdict in gateway.verdicts.values()] == [(None, True)] * 2


def test_a_sensor_that_stays_marked_as_failed_is_a_fault_until_it_reads_again():
    gateway = Gateway()
    assert gateway.hear(coolant("FE", 2, 0), coolant("70", 5, 2), coolant("FF", 9, 7)) == []
    (raised,) = gateway.hear(coolant("FE", 20, 16))
    assert (raised.event, raised.rule, raised.sensor) == ("fault_raised", "sensor_error", "coolant_temperature")
    gateway.restart()
    (cleared,) = gateway.hear(coolant("FF", 3, 40), coolant("70", 3, 43))
    assert (cleared.event, cleared.id) == ("fault_cleared", raised.id)


def test_relearning_closes_the_codes_of_a_unit_that_is_gone():
    gateway = Gateway()
    gateway.hear(lines(*broadcast(dm1((110, 0)), 9)))
    assert said(gateway.pipeline.relearn("codes")) == [("trouble_code_cleared", 9, 110, 0)]


def test_open_codes_are_limited():
    many = dm1(*((spn, 3) for spn in range(1, 400)))
    assert len(Gateway().hear(lines(*broadcast(many), *broadcast(many, 1), step_s=0.05))) == MAX_OPEN


def test_two_brief_error_marks_with_no_reading_between_them_are_no_fault():
    assert Gateway().hear(coolant("FE", 2, 0), coolant("FF", 600, 2), coolant("FE", 2, 602)) == []


def test_a_list_of_no_codes_does_not_hold_for_ever_on_a_live_bus():
    gateway = Gateway()
    gateway.hear(lines(*broadcast(dm1())), lines(*[IDLING] * 20, start_s=1, step_s=1))
    assert gateway.verdicts["codes"].fault is False
    gateway.hear(lines(*[IDLING] * 20, start_s=21, step_s=1))
    assert (gateway.verdicts["codes"].fault, gateway.verdicts["codes"].active) == (None, None)
