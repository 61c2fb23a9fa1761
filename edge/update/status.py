"""What a vehicle says about its updates: in events, in `status` and in its heartbeat."""

from typing import Literal

import msgspec

from edge.scoring.records import Event
from edge.system.state import StateFolder
from edge.update.slots import Rejection, Slot, Slots
from edge.update.store import UpdateCheck, UpdateStore

REPORTED_REJECTIONS = 3


class UpdateEvent(Event, kw_only=True):
    """`event` is `update_` and one of shadowing, rejected, activated, installed, rolled_back, refused or waiting."""

    version: str | None
    """This is the release in question, while `bundle` is the one that is scoring afterwards."""
    reason: str | None = None

    def describe(self) -> str:
        what = " ".join(filter(None, ("update", self.version, self.event.removeprefix("update_").replace("_", " "))))
        return f"{what}: {self.reason}" if self.reason else what


class Trial(msgspec.Struct, frozen=True):
    phase: Literal["shadow", "probation"]
    version: str
    frames: int
    frames_needed: int
    waiting_for: tuple[str, ...] = ()
    """These monitors have given no verdict yet."""


class UpdateStatus(msgspec.Struct, frozen=True, kw_only=True):
    bundle: str | None = None
    """This is the active version."""
    sha256: str | None = None
    proven: bool = False
    """The active bundle has passed its probation."""
    fallback: str | None = None
    trials: tuple[Trial, ...] = ()
    rejections: tuple[Rejection, ...] = ()
    """Only the latest few are given, oldest first."""
    check: UpdateCheck | None = None

    def lines(self) -> list[str]:
        """Return what a technician should know beyond the active version."""
        lines = []
        for trial in self.trials:
            waiting = f", waiting for a verdict of {', '.join(trial.waiting_for)}" if trial.waiting_for else ""
            lines.append(
                f"{trial.version} is in {trial.phase}: {trial.frames} of {trial.frames_needed} frames{waiting}"
            )
        for entry in self.rejections:
            lines.append(f"{entry.version} was {'rolled back' if entry.rolled_back else 'rejected'}: {entry.reason}")
        if self.check:
            lines.append(": ".join(filter(None, ("last check", self.check.outcome, self.check.reason))))
        return lines


def _trial(phase: Literal["shadow", "probation"], slot: Slot, frames_needed: int) -> Trial:
    waiting_for = tuple(name for name, tally in slot.to_prove().items() if name and not tally.scored)
    return Trial(phase, slot.offer.version, slot.frames_proven(), frames_needed, waiting_for)


def status_of(slots: Slots, check: UpdateCheck | None) -> UpdateStatus:
    active, trials = slots.active, []
    if active and not active.proven:
        trials.append(_trial("probation", active, active.offer.terms.probation_frames))
    if slots.candidate:
        trials.append(_trial("shadow", slots.candidate, slots.candidate.offer.terms.shadow_frames))
    return UpdateStatus(
        bundle=active.offer.version if active else None,
        sha256=active.offer.sha256 if active else None,
        proven=bool(active and active.proven),
        fallback=slots.fallback.offer.version if slots.fallback else None,
        trials=tuple(trials),
        rejections=slots.rejections[-REPORTED_REJECTIONS:],
        check=check,
    )


def read_status(state: StateFolder) -> UpdateStatus:
    """Return the status as stored, for when no daemon is running to give it."""
    store = UpdateStore(state)
    return status_of(store.read_slots(), store.check.read())
