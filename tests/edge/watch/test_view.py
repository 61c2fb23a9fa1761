import msgspec
import pytest

from edge.watch.folder import PlumeEvent, ShownStatus
from edge.watch.route import Route
from edge.watch.view import ViewMaker


def status(now_s, age_s=0.0, state="live", alarms=(), others=None, period_s=1.0, **verdict):
    verdict = {"level": "low", "ch4_ppm": 1.95} | verdict
    alarm = None if verdict["level"] == "unknown" else verdict["level"] != "low"
    monitors = {"methane": {"alarm": alarm, "verdict": verdict}} | (others or {})
    source = {"state": state, "problem": None, "rate_hz": 1, "age_s": age_s, "monitors": monitors, "alarms": alarms}
    source["period_s"] = period_s
    return msgspec.convert(
        {"daemon": "running", "run": "", "monotonic_s": now_s, "sources": {"analyser": source}}, ShownStatus
    )


class Views(ViewMaker):
    """Its wall clock is the monotonic one."""

    def __init__(self):
        super().__init__(route := Route())
        self.route = route

    def view(self, seen, now_s):
        return super().view(seen, now_s, now_s)


FAULT = {"id": "1", "event": "fault_raised", "text": "the oil pressure sensor is stuck"}


@pytest.mark.parametrize(
    ("seen", "tone", "word"),
    [
        (status(100), "ok", "LOW"),
        (status(100, others={"sensors": {"alarm": None, "is_waiting": True}}), "ok", "LOW"),
        (ShownStatus(), "unknown", "STOPPED"),
        (status(96.5), "unknown", "STALLED"),
        (status(100, age_s=3.5), "unknown", "UNKNOWN"),
        (status(100, state="absent"), "unknown", "UNKNOWN"),
        (status(100, level="unknown", reason="CH4 is absent", ch4_ppm=None), "unknown", "UNKNOWN"),
        (status(100, others={"sensors": {"alarm": None}}), "unknown", "LOW"),
        (status(100, marks=["instrument_status"]), "unknown", "LOW"),
        (status(100, marks=["no_gps_fix"]), "unknown", "LOW"),
        (status(100, marks=["gps_frozen"]), "unknown", "LOW"),
        (status(100, alarms=[FAULT]), "fault", "FAULT"),
        (status(100, alarms=[FAULT], level="high", others={"sensors": {"alarm": None}}), "high", "HIGH"),
        (status(100, alarms=[FAULT], state="absent"), "unknown", "FAULT"),
        (status(100, alarms=[FAULT | {"severity": "note"}]), "ok", "LOW"),
        (status(100, state="parked"), "unknown", "PARKED"),
    ],
)
def test_it_is_green_only_when_all_is_known_to_be_well(seen, tone, word):
    view = Views().view(seen, 100)
    assert (view.tone, view.word) == (tone, word)


def test_the_most_severe_alarm_leads_in_its_own_words_even_in_a_plume():
    leak = FAULT | {"id": "2", "severity": "urgent", "title": "Air brakes are losing pressure", "advice": "Stop"}
    view = Views().view(status(100, alarms=[FAULT, FAULT | {"id": "3", "severity": "note"}, leak], level="high"), 100)
    assert (view.tone, view.word, view.title, view.detail) == ("high", "URGENT", leak["title"], "Stop.")
    assert (list(view.faults), len(view.notes)) == (["2", "1"], 1)


def test_a_slow_analyser_is_late_by_its_own_period():
    views = Views()
    tones = [
        views.view(status(now_s, age_s=now_s % 20 if now_s < 60 else now_s - 60, period_s=20), now_s).tone
        for now_s in range(99)
    ]
    assert tones[20:] == ["ok"] * 71 + ["unknown"] * 8


def test_a_plume_between_two_statuses_shows_and_then_lies_behind():
    views = Views()
    for second in range(10):
        views.view(status(second, lat=41.6, lon=-93.6 + second * 2e-4), second)
    views.take_plumes(
        [(5000.0, PlumeEvent("plume_started", "1", "high", 44.0, lat=41.6, lon=-93.599))], status(9), 5000.0, 9.5
    )
    view = views.view(status(9, lat=41.6, lon=-93.5982), 9.6)
    assert (view.word, view.trace[-1]) == ("HIGH", (0.1, 44.0))
    view = views.view(status(15, lat=41.6, lon=-93.596), 15)
    way = view.plumes[0].way
    assert view.word == "LOW"
    assert (way.distance_m, way.bearing_deg, way.turn_deg) == pytest.approx((249.5, 270, 180), abs=0.1)


def test_a_plume_that_came_and_went_in_one_burst_still_shows():
    views = Views()
    views.take_plumes(
        [(0.0, PlumeEvent(event, "1", "high", 44.0)) for event in ("plume_started", "plume")], status(100), 0.0, 100
    )
    assert [views.view(status(now_s), now_s).word for now_s in (100, 102, 104)] == ["HIGH", "HIGH", "LOW"]


def test_the_figure_under_a_level_is_one_of_that_level():
    views = Views()
    views.take_plumes([(0.0, PlumeEvent("plume_started", "1", "high", 3.89))], status(100), 0.0, 100)
    inside = views.view(status(100, level="high", ch4_ppm=3.7), 100)
    assert (inside.word, inside.peak_ppm, inside.ch4_ppm) == ("HIGH", None, 3.7)
    past = views.view(status(101, ch4_ppm=2.06), 101)
    assert (past.word, past.peak_ppm) == ("HIGH", 3.89)
    assert past.detail == "The plume's highest reading so far."
    assert views.view(status(104), 104).peak_ppm is None


def test_a_long_drive_takes_bounded_room():
    views = Views()
    for second in range(0, 3200, 2):
        views.take_plumes([(0.0, PlumeEvent("plume", str(second), "medium", 3.0))], status(second), 0.0, second)
        view = views.view(status(second, lat=second * 1e-4, lon=0.0), second)
    assert (len(views.route.points), len(view.plumes), len(view.trace)) == (1600, 200, 302)
    views.view(status(43_300), 43_300)
    assert (views.route.first_number, len(views.route.points)) == (50, 1550)


@pytest.mark.parametrize("clock_s", [0.0, 4000.0, 5001.0], ids=["never set", "behind", "as when it was switched off"])
def test_a_plume_from_before_a_reboot_is_neither_under_way_nor_just_now(clock_s):
    views, rebooted = Views(), msgspec.structs.replace(status(100), run="second")
    events = [(5000.0, PlumeEvent(event, "first-1", "high", 44.0)) for event in ("plume_started", "plume")]
    views.take_plumes(events, rebooted, clock_s, 100)
    view = views.view(rebooted, 100)
    assert (view.tone, view.word, view.trace) == ("ok", "LOW", [(0, 1.95)])
    assert [plume.ago_s for plume in view.plumes] == [None]
