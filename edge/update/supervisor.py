"""The daemon's side of updates: it shadows a candidate, swaps it in, and falls back when one fails."""

import gc
import logging
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from edge.bundle.budget import bundle_allowance_mib, check_fits
from edge.bundle.manifest import BundleError
from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.facts import SourceFacts
from edge.scoring.monitor import Bundle
from edge.scoring.pipeline import Pipeline, Scored
from edge.scoring.records import Event
from edge.system.memory import return_freed_pages
from edge.system.state import StateFolder
from edge.update import slots as change
from edge.update.comparison import Tally, objection
from edge.update.disk_worker import DamagedCopyError, DiskWorker, load_stored
from edge.update.shadow import Shadow, fails_on, lost_monitor, monitors_on_trial, monitors_with_a_source
from edge.update.slots import ANY_MONITOR, Offer, Slot, Slots
from edge.update.status import UpdateEvent, UpdateStatus, status_of
from edge.update.store import Gateway, UpdateCheck, UpdateStore, WatchedSource
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Block

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_RETEST_EVERY_S = 60.0  # Loading the last good bundle holds scoring up for a moment.

log = logging.getLogger(__name__)


class Supervisor:
    """Call every method from the scoring thread, while holding the state folder's lock.

    The events that it returns have `bundle` set. The daemon gives an id and a time to those that lack them.
    """

    def __init__(self, state: StateFolder, budget_mib: float, facts: Mapping[str, SourceFacts]) -> None:
        """`facts` must be those of the daemon's pipeline, with an entry for each configured source."""
        self._store = UpdateStore(state)
        self._facts = facts
        self._disk = DiskWorker(self._store)
        remembered = self._store.gateway.read() or Gateway(budget_mib)
        # A port that is absent now still counts as watched, unless its config has changed since.
        sources = {name: seen for name, seen in remembered.sources.items() if seen.facts == facts.get(name)}
        self._gateway = Gateway(budget_mib, sources)
        self._has_lost_sources = len(sources) < len(remembered.sources)
        self._slots = Slots()
        self._offer: Offer | None = None
        self._check: UpdateCheck | None = None
        self._shadow: Shadow | None = None
        self._events: list[Event] = []
        self._has_memory_to_release = False
        self._next_retest_s = 0.0

    def start(self) -> tuple[Bundle, list[Event]]:
        """Return the bundle to score with. Raises RoadwatchError if none fits the budget, or for a newer store."""
        self._slots = change.started(self._store.read_slots(), BOOT_ID.read_text().strip())
        if self._has_lost_sources:
            self._slots = change.recounted(self._slots)
        if looping := change.crash_looping(self._slots):
            self._reject(looping.offer, f"crash loop: the daemon died {looping.crashes} times while it was on trial")
        self._read_updaters_files()
        if not self._slots.active and (first := self._slots.candidate) and self._store.is_intact(first.offer):
            self._activate(first.offer)
        self._refuse_too_small_a_budget()
        self._disk.save(self._slots, self._gateway)
        bundle = self._load_active()
        return bundle, self._take_events()

    def observe(self, pipeline: Pipeline, source: str, block: Block, scored: Scored) -> None:
        """Call after each block. Outside a trial it does nothing."""
        active, candidate = self._slots.active, self._slots.candidate
        if active and not active.proven:
            known = {
                name: Tally(sum(verdict.alarm is not None for verdict in scored.verdicts[name]))
                for name in scored.verdicts.keys() & monitors_on_trial(pipeline.bundle)
            }
            self._slots = replace(self._slots, active=active.counted(known | self._of_any_monitor(scored)))
        if candidate and self._shadow:
            try:
                tallies = self._shadow.score(source, block) | self._of_any_monitor(scored)
                self._slots = replace(self._slots, candidate=candidate.counted(tallies))
            except Exception as error:  # noqa: BLE001  (whatever a candidate does, the live bundle goes on)
                self._reject(candidate.offer, f"in shadow, it raised an error: {error}")

    def poll(self, pipeline: Pipeline) -> list[Event]:
        """Call about once a second, between blocks. It may swap the pipeline's bundle, and never waits for a write."""
        self._note_sources(pipeline)
        self._read_updaters_files()
        self._expect_verdicts(pipeline)
        self._advance_probation()
        self._advance_candidate(pipeline)
        if self._has_memory_to_release:
            self._has_memory_to_release = False
            _release_memory()
        to_load = None if self._shadow else self._slots.candidate
        self._disk.start_job(self._slots, self._gateway, to_load.offer if to_load else None)
        return self._take_events()

    def failed(self, pipeline: Pipeline, source: str, block: Block, failures: Mapping[str, Exception]) -> list[Event]:
        """Handle monitors' errors. The release is to blame only if the last good bundle can score the same frames."""
        active, fallback = self._slots.active, self._slots.fallback
        if active is None or time.monotonic() < self._next_retest_s:
            return []
        self._next_retest_s = time.monotonic() + _RETEST_EVERY_S
        failing = [name for name, fails in fails_on(pipeline.bundle, self._facts, source, block).items() if fails]
        if not set(failing) & set(failures):
            return []
        self._end_shadow()  # The budget holds two bundles. A candidate is loaded again, and keeps its counts.
        _release_memory()
        try:
            last_good = load_stored(self._store, fallback.offer, self._gateway.budget_mib) if fallback else NO_BUNDLE
        except (BundleError, OSError):
            return []
        also_fails = fails_on(last_good, self._facts, source, block)
        if blamed := [name for name in failures if name in failing and also_fails.get(name) is False]:
            self._reject(active.offer, f"it raised an error while scoring: {failures[blamed[0]]}")
            self._events += pipeline.swap(last_good)
        return self._take_events()

    def stop(self) -> None:
        """Call on a clean exit. A run that ends without this, and without a reboot, counts as a crash."""
        self._disk.close()
        self._disk.save(replace(self._slots, running_in_boot=None), self._gateway)

    def status(self) -> UpdateStatus:
        return status_of(self._slots, self._check)

    def _of_any_monitor(self, scored: Scored) -> dict[str, Tally]:
        """Tally the verdicts of any monitor, but only once every source is heard, since one on trial may read it."""
        if self._facts.keys() - self._gateway.sources.keys():
            return {}
        counts = [sum(verdict.alarm is not None for verdict in verdicts) for verdicts in scored.verdicts.values()]
        return {ANY_MONITOR: Tally(max(counts, default=0))}

    def _refuse_too_small_a_budget(self) -> None:
        """A budget that fits no stored bundle is a mistake in the config, and must not get the bundles rejected."""
        budget_mib = self._gateway.budget_mib
        held = [slot.offer for slot in (self._slots.active, self._slots.fallback) if slot]
        if held and all(offer.memory_mib > bundle_allowance_mib(budget_mib) for offer in held):
            try:
                check_fits(held[0].memory_mib, budget_mib)
            except BundleError as error:
                raise BundleError(f"The active bundle, {held[0].version}, is refused: {error}.") from error

    def _load_active(self) -> Bundle:
        while active := self._slots.active:
            try:
                return load_stored(self._store, active.offer, self._gateway.budget_mib)
            except (DamagedCopyError, OSError) as error:
                self._slots = change.fallen_back(self._slots)
                self._announce("rolled_back", active.offer.version, str(error))
            except BundleError as error:
                self._reject(active.offer, str(error))
        return NO_BUNDLE

    def _note_sources(self, pipeline: Pipeline) -> None:
        running = {model.spec.name for model in pipeline.bundle.models}
        sources = {
            name: replace(seen, monitors=tuple(monitor for monitor in seen.monitors if monitor in running))
            for name, seen in self._gateway.sources.items()
        }
        for name, layout in pipeline.layouts.items():
            facts = self._facts.get(name, SourceFacts())
            sources[name] = WatchedSource(replace(layout, preamble=b""), facts, pipeline.monitors_of(name))
        self._gateway = replace(self._gateway, sources=sources)

    def _read_updaters_files(self) -> None:
        try:
            if self._store.offer.changed():
                self._offer = self._store.offer.read()
            if self._store.check.changed():
                self._check = self._store.check.read()
                self._report_check()
        except RoadwatchError as error:
            log.warning("%s", error)
        before, self._slots = self._slots.candidate, change.offered(self._slots, self._offer)
        if before and not (self._slots.candidate and self._slots.candidate.offer.sha256 == before.offer.sha256):
            self._end_shadow()

    def _report_check(self) -> None:
        """Raise each of the updater's problems once. Being out of reach of the server is ordinary, and raises none."""
        if (check := self._check) is None or check.outcome == "failed":
            return
        problem = f"{check.plan} {check.reason}" if check.outcome in ("refused", "waiting") else None
        if problem and problem != self._slots.reported_problem:
            self._announce(check.outcome, check.version, check.reason)
        self._slots = replace(self._slots, reported_problem=problem)

    def _expect_verdicts(self, pipeline: Pipeline) -> None:
        """A monitor whose source is unplugged now must be proven too."""
        watched = {name for seen in self._gateway.sources.values() for name in seen.monitors}
        if (active := self._slots.active) and not active.proven:
            expected = dict.fromkeys(watched & monitors_on_trial(pipeline.bundle), Tally())
            self._slots = replace(self._slots, active=active.counted(expected))

    def _advance_probation(self) -> None:
        active = self._slots.active
        if active and not active.proven and active.frames_proven() >= active.offer.terms.probation_frames:
            self._slots = change.proven(self._slots, active.offer)
            self._announce("installed", active.offer.version)

    def _advance_candidate(self, pipeline: Pipeline) -> None:
        candidate = self._slots.candidate
        loaded = self._disk.collect(candidate.offer if candidate else None)
        if candidate is None:
            return
        if isinstance(loaded, DamagedCopyError | OSError):
            self._offer, self._slots = None, change.offered(self._slots, None)
            self._announce("waiting", candidate.offer.version, str(loaded))
        elif isinstance(loaded, Exception):
            self._reject(candidate.offer, str(loaded))
        elif loaded:
            self._begin_trial(pipeline, candidate, loaded)
        elif self._shadow and candidate.frames_proven() >= candidate.offer.terms.shadow_frames:
            self._activate_or_reject(pipeline, candidate, self._shadow.candidate)

    def _begin_trial(self, pipeline: Pipeline, candidate: Slot, bundle: Bundle) -> None:
        if self._slots.active is None or self._lost_monitor(candidate, bundle):
            self._activate_or_reject(pipeline, candidate, bundle)
        else:
            expected = dict.fromkeys(monitors_with_a_source(bundle, self._gateway.sources), Tally())
            self._slots = replace(self._slots, candidate=candidate.counted(expected))
            self._shadow = Shadow(pipeline, bundle, self._facts)
            self._announce("shadowing", candidate.offer.version)

    def _activate_or_reject(self, pipeline: Pipeline, candidate: Slot, bundle: Bundle) -> None:
        if reason := self._lost_monitor(candidate, bundle) or objection(candidate.tallies, candidate.offer.terms):
            self._reject(candidate.offer, reason)
        else:
            self._events += pipeline.swap(bundle)
            self._activate(candidate.offer)

    def _lost_monitor(self, candidate: Slot, bundle: Bundle) -> str | None:
        try:
            return lost_monitor(bundle, self._gateway.sources, candidate.offer.terms.drop_monitors)
        except Exception as error:  # noqa: BLE001  (whatever a candidate does, the live bundle goes on)
            return f"it raised an error as it started: {error}"

    def _activate(self, offer: Offer) -> None:
        self._slots = change.activated(self._slots, offer)
        self._end_shadow()
        self._announce("activated", offer.version)

    def _reject(self, offer: Offer, reason: str) -> None:
        self._slots = change.rejected(self._slots, offer, reason)
        self._end_shadow()
        rejection = self._slots.rejections[-1]
        self._announce("rolled_back" if rejection.rolled_back else "rejected", offer.version, rejection.reason)

    def _end_shadow(self) -> None:
        self._shadow, self._has_memory_to_release = None, True

    def _announce(self, what: str, version: str | None, reason: str | None = None) -> None:
        bundle = self._slots.active.offer.version if self._slots.active else None
        self._events.append(UpdateEvent(event=f"update_{what}", bundle=bundle, version=version, reason=reason))

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events


def _release_memory() -> None:
    gc.collect()  # Monitors and their pipelines refer to each other.
    return_freed_pages()
