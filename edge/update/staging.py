"""What `install` and `update` share: checking a stored bundle on this gateway, and handing it to the daemon."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from edge.bundle.budget import DEFAULT_BUDGET_MIB, bundle_allowance_mib, check_fits
from edge.bundle.loaded import load_bundle
from edge.bundle.manifest import BundleError
from edge.bundle.measure import measure_bundle_mib
from edge.system.locks import InUseError, alone_in
from edge.system.state import StateFolder
from edge.update.disk_worker import errors_naming
from edge.update.settings import Terms
from edge.update.shadow import lost_monitor
from edge.update.slots import Offer, activated
from edge.update.store import Gateway, Outcome, UpdateStore, crc32_of
from firmware_bridge.errors import RoadwatchError


@contextmanager
def open_store(state: StateFolder) -> Iterator[UpdateStore]:
    """Make the store if need be, and be its only updater. Raises RoadwatchError, or OSError."""
    if os.geteuid() == 0 and state.path.is_dir() and (owner := state.path.stat().st_uid):
        user = next((entry.pw_name for entry in pwd.getpwall() if entry.pw_uid == owner), f"'#{owner}'")
        raise RoadwatchError(
            f"The daemon could not change what root writes in {state.path}. Run this with `sudo -u {user}`."
        )
    state.create()
    store = UpdateStore(state)
    store.create()
    with alone_in(store.path, f"Another update or install is at work in {state.path}. Try again when it has finished."):
        yield store


def vet(store: UpdateStore, sha256: str, name: str, attempt: str, terms: Terms, budget_mib: float | None) -> Offer:
    """Check a stored bundle's versions, known answers and memory, and that it keeps every running monitor.

    With no budget given, the daemon's last one applies. Raises BundleError, which calls the bundle `name`.
    """
    path = store.bundle_path(sha256)
    gateway = store.gateway.read() or Gateway(DEFAULT_BUDGET_MIB)
    budget_mib = budget_mib or gateway.budget_mib
    with errors_naming(name, path):
        # The bundle runs first in a child process, where one that lies about its memory can do no harm.
        memory_mib = measure_bundle_mib(path, max(bundle_allowance_mib(budget_mib), 1))
        bundle = load_bundle(path, budget_mib)
    try:
        check_fits(memory_mib, budget_mib)
        if reason := lost_monitor(bundle, gateway.sources, terms.drop_monitors):
            raise BundleError(reason)
    except BundleError as error:
        raise BundleError(f"Bundle {name} is refused: {error}.") from error
    return Offer(
        version=str(bundle.version),
        sha256=sha256,
        attempt=attempt,
        crc32=crc32_of(path),
        memory_mib=memory_mib,
        terms=terms,
    )


def deliver(store: UpdateStore, offer: Offer, *, by_technician: bool) -> Outcome:
    """Stage a bundle for the daemon. If none is running, a technician's bundle or the very first is active at once."""
    store.offer.write(offer)
    slots = store.read_slots()
    if slots.is_active(offer.sha256):
        return "current"
    if by_technician or slots.active is None:
        with suppress(InUseError), store.state.lock():
            # A crash of the last run must not be counted against this bundle.
            store.slots.write(replace(activated(store.read_slots(), offer), running_in_boot=None))
            return "activated"
    return "staged"


def describe_outcome(outcome: Outcome, version: str) -> str:
    return {
        "current": f"Release {version} is already active.",
        "staged": f"Release {version} is staged. The daemon proves it and then switches; see `roadwatch status`.",
        "activated": f"Release {version} is now active. Its probation begins when the daemon starts.",
    }[outcome]
