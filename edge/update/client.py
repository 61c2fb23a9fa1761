"""One check for an update: verify the plan, fetch and vet this vehicle's release, and record how it went."""

import time

from msgspec.structs import replace

from edge.bundle.manifest import BundleError
from edge.update.fetch import FetchError, NotNowError, Remote, WrongBytesError, holds
from edge.update.repository import Plan, Release, bundle_name
from edge.update.settings import UpdateSettings
from edge.update.slots import MAX_REASON_CHARACTERS
from edge.update.staging import deliver, vet
from edge.update.store import Outcome, UpdateCheck, UpdateStore
from edge.update.trust import verified_plan
from firmware_bridge.errors import RoadwatchError

MAX_WRONG_DOWNLOADS = 5
"""After this many tries, the timer stops downloading a bundle that keeps arriving wrong, until the plan changes."""


def check_for_update(
    store: UpdateStore, settings: UpdateSettings, vehicle: str, budget_mib: float | None, *, by_technician: bool
) -> UpdateCheck:
    """Whatever goes wrong is in the result, which the daemon passes on. Raises OSError if that cannot be stored."""
    run = _Updater(store, settings, vehicle, budget_mib, by_technician)
    try:
        outcome, reason = run.follow_plan()
    except (FetchError, OSError) as error:
        outcome, reason = "failed", str(error)
    except NotNowError as error:
        outcome, reason = "waiting", str(error)
    except RoadwatchError as error:
        outcome, reason = "refused", str(error)
    check = replace(run.check, outcome=outcome, reason=reason and reason[:MAX_REASON_CHARACTERS])
    store.check.write(check)
    return check


class _Updater:
    def __init__(
        self, store: UpdateStore, settings: UpdateSettings, vehicle: str, budget_mib: float | None, by_technician: bool
    ) -> None:
        self._store = store
        self._settings = settings
        self._budget_mib = budget_mib
        self._by_technician = by_technician
        self.check = UpdateCheck(time=time.time(), outcome="failed", vehicle=vehicle)
        # The count outlasts checks that get no plan, or each trip out of coverage would start it again.
        if (earlier := store.check.read()) and earlier.wrong_downloads and not by_technician:
            self.check = replace(self.check, plan=earlier.plan, wrong_downloads=earlier.wrong_downloads)

    def follow_plan(self) -> tuple[Outcome, str | None]:
        store, remote = self._store, Remote(self._settings)
        plan = verified_plan(remote, store.trust, self._settings.root)
        release = plan.release_for(self.check.vehicle)
        if plan.serial != self.check.plan:
            self.check = replace(self.check, plan=plan.serial, wrong_downloads=0)
        self._withdraw_other_offer(plan, release)
        if release is None:
            return "current", "The plan has no release for this vehicle yet."
        self.check = replace(self.check, version=release.version, sha256=release.sha256)
        slots, attempt = store.read_slots(), str(release.attempt)
        is_active = slots.is_active(release.sha256)
        if not is_active and (failed := slots.rejection_of(release.sha256, attempt)):
            return "current", f"{release.version} failed here, and waits for `fleet rollout --retry`: {failed.reason}"

        # A refused bundle stays, so that checking it again after an upgrade or with a larger budget costs no data.
        store.prune(also_keep=[release.sha256])
        was_stored = holds(store.bundle_path(release.sha256), release.sha256)
        if not was_stored:
            self._download(remote, release)
        if is_active:
            return "current", None
        terms = plan.terms_for(release, slots.active.offer.sha256 if slots.active else None)
        offer = store.offer.read()
        is_staged = was_stored and offer and (offer.attempt, offer.terms) == (attempt, terms)
        if is_staged and slots.active and not self._by_technician:
            return "staged", None
        offer = vet(store, release.sha256, release.version, attempt, terms, self._budget_mib)
        return deliver(store, offer, by_technician=self._by_technician), None

    def _withdraw_other_offer(self, plan: Plan, release: Release | None) -> None:
        """Stop the shadow of what the plan no longer asks for, even if what it does ask for cannot be had."""
        offer = self._store.offer.read()
        if offer is None or (release and release.sha256 == offer.sha256):
            return
        if release or any(known.sha256 == offer.sha256 for known in plan.releases):
            self._store.offer.remove()

    def _download(self, remote: Remote, release: Release) -> None:
        if release.size_bytes > self._settings.max_bundle_mib * 2**20:
            raise BundleError(
                f"Bundle {release.version} is {release.size_bytes / 2**20:.1f} MiB, "
                f"over this vehicle's `max_bundle_mib` of {self._settings.max_bundle_mib:g}."
            )
        if self.check.wrong_downloads >= MAX_WRONG_DOWNLOADS:
            raise WrongBytesError(
                f"Bundle {release.version} did not match its signed hash in {MAX_WRONG_DOWNLOADS} downloads. "
                "Mend the served file, then sign a new plan with `fleet rollout --retry`."
            )
        path = self._store.bundle_path(release.sha256)
        try:
            remote.download(bundle_name(release.sha256), path, release.size_bytes, release.sha256)
        except WrongBytesError as error:
            self.check = replace(self.check, wrong_downloads=self.check.wrong_downloads + 1)
            cause = str(error).replace(bundle_name(release.sha256), "its download")
            raise WrongBytesError(f"Bundle {release.version} is refused: {cause}") from error
        self.check = replace(self.check, wrong_downloads=0)
