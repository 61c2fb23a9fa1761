"""The supervisor's slow work, on a thread of its own, so that no frame waits for the card or for a bundle to load."""

import logging
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from edge.bundle.budget import check_fits
from edge.bundle.loaded import load_bundle
from edge.bundle.manifest import BundleError
from edge.journal.writer import SHORT_RUN_S
from edge.scoring.monitor import Bundle
from edge.update.slots import Offer, Slots
from edge.update.status import status_of
from edge.update.store import Gateway, UpdateStore

SAVES_A_TRIAL = 10
"""Progress is saved by tenths, so a power cut costs little of a trial and a long one does not wear the card."""
POLLS_BETWEEN_EARLY_SAVES = 5
"""A short run may never reach the next tenth, so in its first minutes any progress is saved this often."""
POLLS_BETWEEN_RETRIES = 10

log = logging.getLogger(__name__)


class DamagedCopyError(BundleError):
    """The card spoiled a stored bundle, which says nothing against the release."""


@contextmanager
def errors_naming(name: str, path: Path) -> Iterator[None]:
    """Make refusals call a stored bundle what people call it, and not by its digest."""
    try:
        yield
    except BundleError as error:
        raise BundleError(str(error).replace(path.name, name)) from error


def load_stored(store: UpdateStore, offer: Offer, budget_mib: float) -> Bundle:
    """Raises DamagedCopyError, BundleError or OSError."""
    if not store.is_intact(offer):
        raise DamagedCopyError("its stored copy is damaged or missing; the next update fetches it again")
    check_fits(offer.memory_mib, budget_mib)
    path = store.bundle_path(offer.sha256)
    with errors_naming(offer.version, path):
        return load_bundle(path, budget_mib)


def _summary(slots: Slots) -> tuple[object, ...]:
    """Return the parts of the slots that are worth a write as soon as they change."""
    tenths = [trial.frames * SAVES_A_TRIAL // trial.frames_needed for trial in status_of(slots, None).trials]
    held = [slot and (slot.offer, slot.proven) for slot in (slots.active, slots.fallback, slots.candidate)]
    return held, tenths, slots.rejections, slots.reported_problem


class DiskWorker:
    """The worker does one job at a time, and never queues another behind a card that hangs."""

    def __init__(self, store: UpdateStore) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "update")
        self._job: Future[Bundle | Exception | None] | None = None
        self._loading: Offer | None = None
        self._saved_summary: tuple[object, ...] = ()
        self._saved_gateway = store.gateway.read()
        self._failing = False
        self._polls_to_wait = self._polls = 0
        self._saved_slots: Slots | None = None

    def save(self, slots: Slots, gateway: Gateway) -> bool:
        """Write now, on the caller's thread. A disk that refuses is logged, and never stops scoring."""
        try:
            self._store.create()
            self._store.slots.write(slots)
            if gateway != self._saved_gateway:
                self._store.gateway.write(gateway)
        except OSError as error:
            if not self._failing:
                log.warning("Cannot write in %s (%s). Updates wait until that is mended.", self._store.path, error)
            self._failing, self._polls_to_wait = True, POLLS_BETWEEN_RETRIES
            return False
        self._failing, self._saved_summary, self._saved_gateway = False, _summary(slots), gateway
        self._saved_slots = slots
        return True

    def start_job(self, slots: Slots, gateway: Gateway, load: Offer | None) -> None:
        """Start saving what has changed, and then loading a candidate, unless the last job is still to be collected."""
        self._polls += 1
        if self._job:
            return
        is_early = self._polls < SHORT_RUN_S and not self._polls % POLLS_BETWEEN_EARLY_SAVES
        has_changed = slots != self._saved_slots if is_early else _summary(slots) != self._saved_summary
        if self._polls_to_wait:
            self._polls_to_wait -= 1
        elif load or self._failing or has_changed or gateway != self._saved_gateway:
            self._job, self._loading = self._thread.submit(self._save_and_load, slots, gateway, load), load

    def collect(self, wanted: Offer | None) -> Bundle | Exception | None:
        """End a job that is done. If it was loading the wanted bundle, give that, or why it could not be loaded."""
        if not (self._job and self._job.done()):
            return None
        job, self._job = self._job, None
        return job.result() if wanted == self._loading else None

    def close(self) -> None:
        self._thread.shutdown()

    def _save_and_load(self, slots: Slots, gateway: Gateway, load: Offer | None) -> Bundle | Exception | None:
        # A candidate is on disk before it is loaded, or one that kills the daemon as it loads would never be blamed.
        if not self.save(slots, gateway) or load is None:
            return None
        try:
            return load_stored(self._store, load, gateway.budget_mib)
        except Exception as error:  # noqa: BLE001  (whatever a candidate does, the live bundle goes on)
            return error
