"""Leak-down across a stop with the key off, and the wider limit of a truck that is heard to have a trailer."""

import pytest

from firmware_bridge.emulator.truck import Action, Truck, parked
from tests.edge.monitors.air.test_air import faults, figures
from tests.edge.monitors.buses import Gateway

TRAILERS_CODES = b"18FECAC8#00FF00000000FFFF"


def stop(truck, gateway, minutes):
    """The key is on for a few seconds on each side, and the gateway loses power between."""
    events = gateway.hear(*truck.frames([Action(650)] * 5), *truck.frames(parked(5)))
    list(truck.frames(parked(60 * minutes)))
    return events + gateway.restart() + gateway.hear(*truck.frames(parked(6)))


@pytest.mark.parametrize("minutes", [10, 45, 600])
def test_a_sound_truck_passes_or_gives_no_figure(minutes):
    events = stop(Truck(0.3, kpa=865), Gateway(), minutes)
    assert faults(events) == []
    assert all(figure == pytest.approx(0.3, abs=0.15) for figure in figures(events, "leak_down"))


def test_a_leak_is_raised_at_the_next_key_on_and_a_repair_clears_it():
    truck, gateway = Truck(6, kpa=865), Gateway()
    assert faults(stop(truck, gateway, 10)) == [("fault_raised", "leak_down")]
    truck.leak_psi_per_min, truck.kpa = 0.3, 865
    assert faults(stop(truck, gateway, 10)) == [("fault_cleared", "leak_down")]


def test_tanks_that_were_drained_once_are_no_leak():
    truck, gateway = Truck(0.3, kpa=865), Gateway()
    gateway.hear(*truck.frames(parked(10)))
    truck.kpa, truck.time_s = 0, truck.time_s + 600
    assert faults(gateway.hear(*truck.frames(parked(10)))) == []


def test_a_trailer_that_is_heard_widens_the_limit():
    seconds = Truck(2.4, kpa=865).frames(parked(260))
    events = Gateway().hear(*(each + each.split(b"can0")[0] + b"can0 %s\n" % TRAILERS_CODES for each in seconds))
    assert {(each.limit, each.passed) for each in events if each.event == "air_check"} == {(3, True)}
