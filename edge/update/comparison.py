"""Counting how a bundle on trial behaves, and the verdict on those counts. No I/O."""

from collections.abc import Mapping, Sequence
from operator import add

import msgspec
from msgspec.structs import astuple

from edge.update.settings import Terms

MIN_DISAGREEMENTS = 5
"""A disagreement on fewer frames than this rejects nothing, since two sound models differ at an episode's edge."""
SLOW_SOURCE_FACTOR = 20
"""A slow monitor with a few verdicts stops holding a trial up once another has this many times those needed."""


class Tally(msgspec.Struct, frozen=True):
    """One monitor's frames during a trial."""

    scored: int = 0
    """This counts frames on which either bundle had a verdict. Those that neither can read prove nothing."""
    live_known: int = 0
    live_alarms: int = 0
    unknown: int = 0
    extra: int = 0
    missed: int = 0


Tallies = Mapping[str, Tally]


def compare(live: Sequence[bool | None], candidate: Sequence[bool | None]) -> Tally:
    """Tally the two bundles' alarms on the same frames."""
    pairs = [pair for pair in zip(live, candidate, strict=True) if pair != (None, None)]
    return Tally(
        scored=len(pairs),
        live_known=sum(old is not None for old, _ in pairs),
        live_alarms=sum(bool(old) for old, _ in pairs),
        unknown=sum(new is None for _, new in pairs),
        extra=sum(bool(new and not old) for old, new in pairs),
        missed=sum(bool(old and not new) for old, new in pairs),
    )


def added(totals: Tallies, more: Tallies) -> dict[str, Tally]:
    sums = {name: Tally(*map(add, astuple(totals.get(name, Tally())), astuple(more[name]))) for name in more}
    return {**totals, **sums}


def frames_proven(tallies: Tallies) -> int:
    """Return how far a trial has come, which is the count of verdicts of the monitor that has had fewest."""
    counts = [tally.scored for tally in tallies.values()] or [0]
    return max(min(counts), max(counts) // SLOW_SOURCE_FACTOR) if min(counts) >= MIN_DISAGREEMENTS else min(counts)


def objection(tallies: Tallies, terms: Terms) -> str | None:
    """Say why a candidate that ended its shadow with these counts must be rejected, if it must."""
    if terms.waive_comparison:
        return None
    for name, tally in sorted(tallies.items()):
        quiet = tally.scored - tally.live_alarms
        for count, among, limit_percent, what, live_does in (
            (tally.unknown, tally.live_known, terms.max_unknown_percent, "went unknown", "had a verdict"),
            (tally.extra, quiet, terms.max_extra_percent, "alarmed", "did not"),
            (tally.missed, tally.live_alarms, terms.max_missed_percent, "fell silent", "alarmed"),
        ):
            if count >= min(MIN_DISAGREEMENTS, tally.scored) and 100 * count > limit_percent * among:
                return (
                    f"in shadow, {name} {what} on {count} of the {among} frames where the live bundle {live_does}; "
                    f"the limit is {limit_percent:g}%"
                )
    return None
