import errno
import os
import threading

import pytest

from edge.bundle.manifest import BundleError
from edge.monitors.kinds import NO_BUNDLE, bundle_of
from edge.monitors.methane.level import LevelTracker
from edge.monitors.methane.verdict import MethaneVerdict
from edge.scoring.facts import SourceFacts
from edge.system.state import StateFolder
from edge.update import supervisor
from edge.update.comparison import Tally
from edge.update.slots import CRASH_FACTOR_WITHOUT_FALLBACK, Slot
from edge.update.status import read_status
from edge.update.store import UpdateStore
from firmware_bridge.errors import RoadwatchError
from tests.edge.update.rig import (
    ALARMS_ON_EVERYTHING,
    ALWAYS_UNKNOWN,
    NEVER_ALARMS,
    SURVEY_PPM,
    Vehicle,
    copies_at_every_step,
    level_bundle,
    prove,
    stage,
)
from tests.support import wait_until

POISON_PPM = 77.0
BRITTLE = {"window_s": 13.0}


@pytest.fixture
def brittle_bundle(monkeypatch):
    """A bundle whose monitor raises on one reading."""
    judge = LevelTracker.judge

    def judge_or_fail(self, ch4_ppm, *rest):
        if self.rule.window_s == BRITTLE["window_s"] and POISON_PPM in ch4_ppm:
            raise RuntimeError("the graph failed")
        return judge(self, ch4_ppm, *rest)

    monkeypatch.setattr(LevelTracker, "judge", judge_or_fail)
    return level_bundle("new", **BRITTLE)


def test_a_good_candidate_goes_through_shadow_and_probation_and_only_then_is_reported(state):
    with Vehicle(state) as vehicle:
        stage(state, "new")
        vehicle.until("update_shadowing", ppm=[])
        vehicle.drive([2.0] * 99)
        vehicle.poll()
        assert vehicle.version == "old"
        vehicle.until("update_activated", ppm=[2.0])
        vehicle.drive([2.0] * 99)
        vehicle.poll()
        assert (vehicle.version, vehicle.status.proven, vehicle.named("update_installed")) == ("new", False, [])
        vehicle.until("update_installed", ppm=[2.0])
    status = read_status(StateFolder(state))
    assert (status.bundle, status.proven, status.fallback) == ("new", True, "old")


@pytest.mark.parametrize(
    ("rule", "reason"),
    [(ALARMS_ON_EVERYTHING, "methane alarmed"), (NEVER_ALARMS, "fell silent"), (ALWAYS_UNKNOWN, "went unknown")],
)
def test_a_bad_candidate_is_rejected_in_shadow_and_raises_no_alarm(state, rule, reason):
    with Vehicle(state) as vehicle:
        stage(state, "new", level_bundle("new", **rule))
        assert reason in vehicle.until("update_rejected").reason
        assert {frame.bundle for frame in vehicle.frames} == {"old"}
        assert {event.seq % 50 for event in vehicle.named("plume_started")} == {40}


def test_a_waived_comparison_lets_a_quieter_release_in(state):
    with Vehicle(state) as vehicle:
        stage(state, "new", level_bundle("new", **NEVER_ALARMS), waive_comparison=True)
        assert vehicle.until("update_installed").bundle == "new"
        assert vehicle.named("update_shadowing")


def test_a_candidate_that_errs_is_rejected_even_with_the_comparison_waived(state, brittle_bundle):
    with Vehicle(state) as vehicle:
        stage(state, "new", brittle_bundle, waive_comparison=True)
        assert "the graph failed" in vehicle.until("update_rejected", ppm=[POISON_PPM]).reason
        assert vehicle.version == "old"


def test_a_candidate_is_not_blamed_for_lacking_the_live_monitors_history(state):
    with Vehicle(state) as vehicle:
        vehicle.drive([1.8] * 2000)
        stage(state, "new")
        vehicle.until("update_activated", ppm=[2.1] * 50)  # A plume to the live monitor, and background to a new one.
        assert vehicle.named("plume_started")


def test_the_swap_keeps_the_background_and_an_open_plume(state):
    with Vehicle(state) as vehicle:
        vehicle.drive([1.8] * 2000)
        stage(state, "new")
        vehicle.until("update_activated", ppm=[3.0] * 25)
        vehicle.drive([3.0] + [1.8] * 200)
    (started,), (plume,) = vehicle.named("plume_started"), vehicle.named("plume")
    assert (started.bundle, plume.bundle, plume.id, plume.start) == ("old", "new", started.id, 200.0)
    assert {frame.verdict_0.background_ppm for frame in vehicle.frames} == {1.8}


def test_a_candidate_that_would_stop_a_running_monitor_is_rejected_unless_that_is_meant(state):
    other = level_bundle("new", names=("leaks",))
    with Vehicle(state) as vehicle:
        vehicle.drive()
        stage(state, "new", other)
        assert "methane would lose its source analyser" in vehicle.until("update_rejected").reason
        stage(state, "new", other, attempt="2", drop_monitors=("methane",))
        assert vehicle.until("update_installed").bundle == "new"
        assert vehicle.status.rejections == ()


def test_a_source_that_is_unplugged_now_still_counts_until_it_leaves_the_config(state):
    other = level_bundle("new", names=("leaks",))
    with Vehicle(state) as vehicle:
        stage(state, "new", other)
        assert "would lose its source" in vehicle.until("update_rejected", ppm=[]).reason
    with Vehicle(state, facts={"another": SourceFacts()}) as vehicle:
        stage(state, "new", other, attempt="2")
        assert vehicle.until("update_shadowing", ppm=[])


def test_a_monitor_that_may_be_dropped_holds_up_no_trial_with_the_few_verdicts_that_it_gave(state):
    slot = Slot(stage(state, "new", drop_monitors=("aps",)))
    assert slot.counted({"methane": Tally(100), "aps": Tally(2)}).frames_proven() == 100


def test_a_release_with_no_model_for_this_vehicle_is_proven_on_the_other_monitors(tmp_path):
    stage(tmp_path, "old", level_bundle("old", names=("leaks",)))
    with Vehicle(tmp_path, facts={"analyser": SourceFacts(monitors=("methane",))}) as vehicle:
        vehicle.pipeline.swap(bundle_of("old", [*vehicle.pipeline.bundle.models, *NO_BUNDLE.models]))
        assert vehicle.until("update_installed").bundle == "old"


def test_a_new_monitor_whose_source_is_unplugged_holds_the_trial_until_that_leaves_the_config(state):
    facts = {"analyser": SourceFacts(monitors=("methane",)), "spare": SourceFacts()}
    with Vehicle(state, facts=facts) as vehicle:
        vehicle.drive(source="spare")
        stage(state, "new", level_bundle("new", names=("methane", "leaks")))
        vehicle.until("update_shadowing", ppm=[])
        vehicle.drive(SURVEY_PPM * 3)
        vehicle.poll()
        assert [trial.waiting_for for trial in vehicle.status.trials] == [("leaks",)]
    with Vehicle(state, facts={"analyser": facts["analyser"]}) as vehicle:
        assert vehicle.until("update_installed").bundle == "new"


def test_a_candidate_to_which_all_is_unfamiliar_is_rejected(state, monkeypatch):
    monkeypatch.setattr(MethaneVerdict, "is_waiting", property(lambda verdict: verdict.alarm is None))
    monkeypatch.setattr(MethaneVerdict, "longest_wait_s", property(lambda verdict: 1800.0 * verdict.is_waiting))
    with Vehicle(state) as vehicle:
        stage(state, "new", level_bundle("new", **ALWAYS_UNKNOWN))
        assert "went unknown" in vehicle.until("update_rejected").reason


def test_the_daemon_refuses_what_its_own_budget_cannot_hold(state):
    with Vehicle(state) as vehicle:
        stage(state, "new", memory_mib=30.0)
        assert "needs 30.0 MiB" in vehicle.until("update_rejected").reason


def test_too_small_a_budget_stops_the_start_and_costs_no_bundle(state):
    with pytest.raises(BundleError, match="memory budget of"):
        Vehicle(state, budget_mib=10)
    with Vehicle(state) as vehicle:
        assert vehicle.version == "old"


def test_with_no_active_bundle_shadow_is_skipped(tmp_path):
    with Vehicle(tmp_path) as vehicle:
        stage(tmp_path, "first")
        vehicle.until("update_activated", ppm=[])
        assert (vehicle.version, vehicle.status.proven) == ("first", False)


def test_a_withdrawn_offer_ends_its_shadow(state):
    with Vehicle(state) as vehicle:
        stage(state, "new")
        vehicle.until("update_shadowing", ppm=[])
        vehicle.drive([2.0] * 200)
        UpdateStore(vehicle.state).offer.remove()
        vehicle.poll()
        assert (vehicle.version, vehicle.status.trials, vehicle.status.rejections) == ("old", (), ())


def test_a_failure_on_probation_returns_to_the_last_good_bundle_until_the_plan_says_retry(state, brittle_bundle):
    stage(state, "new", brittle_bundle)
    with Vehicle(state) as vehicle:
        vehicle.drive([2.0])
        vehicle.drive([POISON_PPM])
        vehicle.drive([POISON_PPM])
        levels = [(frame.bundle, frame.verdict_0.level) for frame in vehicle.frames]
        assert levels == [("new", "low"), ("new", "unknown"), ("old", "high")]
        assert "the graph failed" in vehicle.named("update_rolled_back")[0].reason
    with Vehicle(state) as vehicle:
        vehicle.poll()
        assert (vehicle.version, vehicle.status.trials) == ("old", ())
        stage(state, "new", brittle_bundle, attempt="2")
        assert vehicle.until("update_installed").bundle == "new"


def test_when_the_only_bundle_fails_the_methane_level_goes_on(tmp_path, brittle_bundle):
    stage(tmp_path, "new", brittle_bundle)
    with Vehicle(tmp_path) as vehicle:
        vehicle.drive([POISON_PPM])
        vehicle.drive([POISON_PPM])
        assert (vehicle.version, vehicle.frames[1].verdict_0.level) == (None, "high")


def test_input_that_every_bundle_fails_on_rejects_no_release(state, monkeypatch):
    judge = LevelTracker.judge
    monkeypatch.setattr(
        LevelTracker, "judge", lambda self, ppm, *s: 1 / (POISON_PPM not in ppm) and judge(self, ppm, *s)
    )
    monkeypatch.setattr(supervisor, "_RETEST_EVERY_S", 0)
    with Vehicle(state) as vehicle:
        stage(state, "new")
        for phase in ("update_shadowing", "update_activated", "update_installed"):
            vehicle.until(phase, "new")
            vehicle.drive([POISON_PPM])
            assert "the monitor failed" in vehicle.frames[-1].verdict_0.reason
        assert (vehicle.version, vehicle.status.rejections) == ("new", ())


@pytest.mark.parametrize(("by_technician", "event"), [(True, "update_rolled_back"), (False, "update_rejected")])
def test_a_crash_loop_on_probation_or_in_shadow_ends_the_release(state, by_technician, event):
    stage(state, "new", by_technician=by_technician)
    for _ in range(3):
        vehicle = Vehicle(state)
        assert vehicle.status.trials
        vehicle.crash()
    with Vehicle(state) as vehicle:
        assert (vehicle.version, vehicle.status.trials) == ("old", ())
        assert "crash loop" in vehicle.named(event)[0].reason


def test_power_loss_and_clean_stops_are_not_crashes(state, tmp_path, monkeypatch):
    stage(state, "new")
    monkeypatch.setattr(supervisor, "BOOT_ID", tmp_path / "boot_id")
    for boot in range(5):
        supervisor.BOOT_ID.write_text(str(boot))
        with Vehicle(state):
            pass
        Vehicle(state).crash()
    with Vehicle(state) as vehicle:
        assert (vehicle.version, vehicle.events) == ("new", [])


def test_crashes_are_not_held_against_a_proven_bundle(state):
    prove(state, "new")
    for _ in range(5):
        Vehicle(state).crash()
    with Vehicle(state) as vehicle:
        assert vehicle.version == "new"


def test_the_only_bundle_is_given_up_later_than_one_with_a_fallback(tmp_path):
    stage(tmp_path, "only", max_crashes=1)
    for _ in range(CRASH_FACTOR_WITHOUT_FALLBACK):
        vehicle = Vehicle(tmp_path)
        assert vehicle.version == "only"
        vehicle.crash()
    with Vehicle(tmp_path) as vehicle:
        assert vehicle.version is None


def test_shadow_and_probation_carry_across_a_restart_and_a_kill(state):
    stage(state, "new", by_technician=False)
    with Vehicle(state) as vehicle:
        vehicle.until("update_shadowing", ppm=[])
        vehicle.drive([2.0] * 60)
    vehicle = Vehicle(state)
    vehicle.until("update_shadowing", ppm=[])
    vehicle.drive([2.0] * 40)
    vehicle.until("update_activated", ppm=[])
    vehicle.drive([2.0] * 70)
    wait_until(lambda: vehicle.poll() or read_status(vehicle.state) == vehicle.status, "the progress to be saved")
    vehicle.crash()
    with Vehicle(state) as vehicle:
        vehicle.drive([2.0] * 30)
        assert vehicle.until("update_installed", ppm=[]).bundle == "new"


def test_a_kill_at_any_step_of_a_swap_leaves_the_old_or_the_new_bundle(state, tmp_path):
    stage(state, "new", by_technician=False)
    with copies_at_every_step(state, tmp_path) as copies, Vehicle(state) as vehicle:
        vehicle.until("update_installed", "new")
    first_versions = set()
    for copy in copies:
        with Vehicle(copy) as vehicle:
            first_versions.add(vehicle.version)
            wait_until(lambda: vehicle.drive() or vehicle.poll() or vehicle.version == "new", "the update to go on")
    assert first_versions == {"old", "new"}


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: bytes(len(data))], ids=["empty", "zeroed"])
def test_no_one_damaged_file_leaves_the_vehicle_without_a_bundle(state, spoil):
    prove(state, "new")
    intact = {path: path.read_bytes() for path in state.rglob("*") if path.is_file()}
    versions = []
    for damaged in intact:
        for path, data in intact.items():
            path.write_bytes(spoil(data) if path == damaged else data)
        with Vehicle(state) as vehicle:
            vehicle.drive()
            vehicle.poll()
            versions.append(vehicle.version)
            assert vehicle.status.rejections == ()  # The card's fault is not held against the release.
    assert sorted(versions) == ["new"] * (len(intact) - 1) + ["old"]


def test_on_a_full_disk_scoring_goes_on_and_the_update_waits(state, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stage(state, "new", by_technician=False)
    monkeypatch.setattr(os, "fsync", refuse)
    with Vehicle(state) as vehicle:
        for _ in range(30):
            vehicle.drive()
            vehicle.poll()
        assert (vehicle.version, vehicle.named("update_shadowing")) == ("old", [])
        monkeypatch.undo()
        vehicle.until("update_installed", "new")


def test_a_card_that_hangs_holds_up_no_frame(state, monkeypatch):
    hanging, released = threading.Event(), threading.Event()
    with Vehicle(state) as vehicle:
        stage(state, "new")
        monkeypatch.setattr(os, "fsync", lambda _: hanging.set() or released.wait(60))
        wait_until(lambda: vehicle.poll() or hanging.is_set(), "a write to hang")
        for _ in range(3):
            vehicle.drive()
            vehicle.poll()
        assert (len(vehicle.frames), vehicle.named("update_shadowing")) == (150, [])
        released.set()
        vehicle.until("update_installed", "new")


def test_old_bundles_do_not_pile_up(state):
    for number in range(6):
        prove(state, f"v{number}")
    assert len(list(state.glob("update/bundles/*"))) == 2


def test_a_store_of_a_newer_format_is_refused_and_left_alone(state):
    newer = b'{"format_version": 2, "content": []}'
    (state / "update/slots.json").write_bytes(newer)
    with pytest.raises(RoadwatchError, match="format version 2"):
        Vehicle(state)
    assert (state / "update/slots.json").read_bytes() == newer
