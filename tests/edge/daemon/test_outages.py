import math
import time

import pytest

from edge.daemon.outages import Outages
from edge.monitors.sensors.records import SETTLING, UNFAMILIAR, SensorsVerdict
from edge.scoring.states import SourceStates


@pytest.mark.parametrize(("reason", "since_s"), [("values are missing", 0), (UNFAMILIAR, 1800), (SETTLING, math.inf)])
def test_only_a_wait_without_limit_never_counts_towards_blindness(reason, since_s):
    outages = Outages("engine", SourceStates())
    for now_s in range(3):
        outages.see({"sensors": [SensorsVerdict(None, None, None, 1.0, reason=reason)]}, True, now_s)
    assert outages.unknown_since_s.get("sensors", math.inf) == since_s
    outages.see({"sensors": [SensorsVerdict(False, None, 0.5, 1.0)]}, True, 3)
    assert outages.unknown_since_s == {}


def test_a_source_is_back_from_when_its_frames_came_however_long_they_take_to_score(monkeypatch):
    outages = Outages("engine", SourceStates())
    outages.lose("It sends nothing.", "note")
    monkeypatch.setattr(time, "monotonic", lambda: 103.0)
    monkeypatch.setattr(time, "time", lambda: 1_700_000_003.0)
    [back] = outages.see({"sensors": [SensorsVerdict(False, None, 0.5, 1.0)]}, True, 100.0)
    assert (back.event, back.time) == ("source_back", 1_700_000_000.0)
