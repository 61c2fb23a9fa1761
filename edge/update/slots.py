"""Which bundle runs, which is on trial and which to fall back to, and every change between them. No I/O."""

from typing import Annotated

import msgspec
from msgspec.structs import replace

from edge.update.comparison import Tallies, Tally, added, frames_proven
from edge.update.settings import Terms

MAX_REJECTIONS = 64
MAX_REASON_CHARACTERS = 500
CRASH_FACTOR_WITHOUT_FALLBACK = 10
"""Giving up the only bundle leaves just the untrained monitors, so that takes this many times the crashes."""
ANY_MONITOR = ""
"""Under this key, a trial's tallies count the frames on which any monitor had a verdict."""

Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Offer(msgspec.Struct, frozen=True, kw_only=True):
    """A stored bundle that passed the updater's checks, and that the vehicle should be running."""

    version: str
    sha256: Sha256
    attempt: str
    """A rejected bundle is tried again only when it is offered with a different attempt."""
    crc32: int
    """This tells a damaged copy from a bad release. SHA-256 would cost the daemon the memory of OpenSSL."""
    memory_mib: float
    """The updater measured this on the gateway itself."""
    terms: Terms


class Slot(msgspec.Struct, frozen=True):
    """A bundle, and how far its shadow or its probation has come."""

    offer: Offer
    tallies: dict[str, Tally] = {}
    crashes: int = 0
    proven: bool = False

    def counted(self, tallies: Tallies) -> "Slot":
        return replace(self, tallies=added(self.tallies, tallies))

    def to_prove(self) -> Tallies:
        """A monitor that may be dropped need not be proven, which lets a release past a source that is dead.

        If that leaves none, or the release has no model for this vehicle, the verdicts of any monitor will do.
        """
        excused = {ANY_MONITOR, *self.offer.terms.drop_monitors}
        needed = {name: tally for name, tally in self.tallies.items() if name not in excused}
        return needed or {ANY_MONITOR: self.tallies.get(ANY_MONITOR, Tally())}

    def frames_proven(self) -> int:
        return frames_proven(self.to_prove())


class Rejection(msgspec.Struct, frozen=True):
    version: str
    sha256: str
    attempt: str
    reason: str
    rolled_back: bool
    """The bundle had been active, and not only in shadow."""


class Slots(msgspec.Struct, frozen=True, kw_only=True):
    active: Slot | None = None
    fallback: Slot | None = None
    candidate: Slot | None = None
    rejections: tuple[Rejection, ...] = ()
    running_in_boot: str | None = None
    """This holds the kernel's boot id, from the daemon's start until its clean stop."""
    reported_problem: str | None = None
    """This is the updater's last problem that became an event, so that it is not raised twice."""

    def is_active(self, sha256: str) -> bool:
        return self.active is not None and self.active.offer.sha256 == sha256

    def rejection_of(self, sha256: str, attempt: str) -> Rejection | None:
        return next((entry for entry in self.rejections if (entry.sha256, entry.attempt) == (sha256, attempt)), None)


def offered(slots: Slots, offer: Offer | None) -> Slots:
    """Follow the latest offer. It replaces any candidate, and changed terms keep the frames already counted."""
    if offer is None or slots.is_active(offer.sha256) or slots.rejection_of(offer.sha256, offer.attempt):
        return replace(slots, candidate=None)
    if slots.candidate and slots.candidate.offer.sha256 == offer.sha256:
        return replace(slots, candidate=replace(slots.candidate, offer=offer))
    return replace(slots, candidate=Slot(offer))


def activated(slots: Slots, offer: Offer) -> Slots:
    """Put a bundle on probation. The one that it replaces becomes the fallback, unless that would lose a proven one."""
    others = [slot for slot in (slots.active, slots.fallback) if slot and slot.offer.sha256 != offer.sha256]
    fallback = max(others, key=lambda slot: slot.proven, default=None)
    return replace(slots, active=Slot(offer), fallback=fallback, candidate=None)


def proven(slots: Slots, offer: Offer) -> Slots:
    """End the active bundle's probation, which also clears its earlier rejections."""
    rejections = tuple(entry for entry in slots.rejections if entry.sha256 != offer.sha256)
    return replace(slots, active=Slot(offer, proven=True), rejections=rejections)


def rejected(slots: Slots, offer: Offer, reason: str) -> Slots:
    """Give up the candidate or the active bundle, and remember not to try it again."""
    was_active = slots.is_active(offer.sha256)
    rejection = Rejection(offer.version, offer.sha256, offer.attempt, reason[:MAX_REASON_CHARACTERS], was_active)
    earlier = [entry for entry in slots.rejections if entry.sha256 != offer.sha256]
    slots = replace(slots, rejections=(*earlier, rejection)[-MAX_REJECTIONS:])
    return fallen_back(slots) if was_active else replace(slots, candidate=None)


def fallen_back(slots: Slots) -> Slots:
    """Return to the last good bundle. A candidate's counts were against the one that is gone, so it starts again."""
    return replace(slots, active=slots.fallback, fallback=None, candidate=None)


def started(slots: Slots, boot_id: str) -> Slots:
    """Note the daemon's start. A run that ended uncleanly within this boot crashed; across boots, power was lost."""
    crashed, slots = slots.running_in_boot == boot_id, replace(slots, running_in_boot=boot_id)
    if crashed and slots.candidate:
        return replace(slots, candidate=replace(slots.candidate, crashes=slots.candidate.crashes + 1))
    if crashed and slots.active and not slots.active.proven:
        return replace(slots, active=replace(slots.active, crashes=slots.active.crashes + 1))
    return slots


def recounted(slots: Slots) -> Slots:
    """Count the trials afresh, for a vehicle whose sources are not the ones that they were waiting for."""
    active, candidate = (slot and replace(slot, tallies={}) for slot in (slots.active, slots.candidate))
    return replace(slots, active=active, candidate=candidate)


def crash_looping(slots: Slots) -> Slot | None:
    """Return the bundle on trial that has used up its crashes."""
    factor = 1 if slots.fallback else CRASH_FACTOR_WITHOUT_FALLBACK
    trials = ((slots.candidate, 1), (slots.active, factor))
    return next((slot for slot, times in trials if slot and slot.crashes >= times * slot.offer.terms.max_crashes), None)
