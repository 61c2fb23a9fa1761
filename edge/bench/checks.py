"""Judging what the daemon showed against what a scenario expects."""

import math
from dataclasses import dataclass

from edge.bench.rig import Observed, SeenEvent
from edge.bench.scenario import Expectations, ExpectedCount, ExpectedEvent

_MATCHED_FIELDS = ("event", "source", "monitor", "sensor", "level", "rule", "spn")
_EVENTS_SHOWN = 5


@dataclass(frozen=True)
class Check:
    claim: str
    passed: bool
    finding: str


def judge(expect: Expectations, observed: Observed) -> list[Check]:
    claim = "the daemon scores every source and stops cleanly"
    if observed.failure:
        return [Check(claim, False, " ".join([f"{observed.failure}.", *observed.log.splitlines()[-1:]]))]
    frames = {name: source.frames for name, source in observed.status.sources.items()}
    finding = ", ".join(f"{count:,} frames from {name}" for name, count in frames.items())
    return [
        Check(claim, bool(frames) and all(frames.values()), finding or "it left no status"),
        *(_monitor_judges(monitor, observed) for monitor in expect.monitors),
        *(_event_comes(expected, observed.events) for expected in expect.events),
        *(_count_ends_in_range(expected, observed) for expected in expect.counts),
        *([_no_other_alarm(expect.events, observed.events)] if expect.no_other_alarm else []),
    ]


def _monitor_judges(monitor: str, observed: Observed) -> Check:
    claim, total = f"{monitor} judges most of its frames", observed.verdicts[monitor]
    if not total:
        return Check(claim, False, observed.status.unbound.get(monitor, "the bundle has no model of that name"))
    known = total - observed.unknown_verdicts[monitor]
    return Check(claim, 2 * known > total, f"{known:,} of {total:,}")


def _matches(expected: ExpectedEvent, seen: SeenEvent) -> bool:
    window_s = math.inf if expected.within_s is None else expected.within_s
    return 0 <= seen.at_s - expected.after_s <= window_s and all(
        getattr(expected, key) in (None, seen.record.get(key)) for key in _MATCHED_FIELDS
    )


def _event_comes(expected: ExpectedEvent, events: list[SeenEvent]) -> Check:
    window = "after" if expected.within_s is None else f"within {expected.within_s:g} s of"
    claim = f"{_worded([getattr(expected, key) for key in _MATCHED_FIELDS])} {window} {expected.after_s:g} s"
    if found := next((seen for seen in events if _matches(expected, seen)), None):
        return Check(claim, True, f"it took {found.at_s - expected.after_s:.1f} s")
    alike = [seen for seen in events if seen.record["event"] == expected.event]
    return Check(claim, False, f"there was only {_listed(alike)}" if alike else f"there was no {expected.event}")


def _count_ends_in_range(expected: ExpectedCount, observed: Observed) -> Check:
    sources = observed.status.sources
    count = sum(getattr(sources[name], expected.count) for name in sources if expected.source in (name, None))
    lowest, highest = expected.at_least, expected.at_most
    allowed = (
        f"at least {lowest}" if highest is None else str(lowest) if lowest == highest else f"{lowest} to {highest}"
    )
    claim = f"{_worded([expected.count, expected.source])} is {allowed}"
    return Check(claim, lowest <= count and (highest is None or count <= highest), f"it is {count:,}")


def _no_other_alarm(expected_events: tuple[ExpectedEvent, ...], events: list[SeenEvent]) -> Check:
    """The events of one alarm share an id, so expecting one accounts for the rest. Every scenario ends with a loss."""
    accounted = {seen.record["id"] for seen in events if any(_matches(each, seen) for each in expected_events)}
    alarms = (seen for seen in events if seen.record.get("phase") in ("open", "update"))
    others = [seen for seen in alarms if seen.record["event"] != "source_lost" and seen.record["id"] not in accounted]
    return Check("no other alarm", not others, _listed(others) or "none")


def _worded(fields: list[object]) -> str:
    name, *details = map(str, filter(None, fields))
    return f"{name} ({', '.join(details)})" if details else name


def _listed(events: list[SeenEvent]) -> str:
    shown = [
        f"{_worded([seen.record.get(key) for key in _MATCHED_FIELDS])} at {seen.at_s:g} s"
        for seen in events[:_EVENTS_SHOWN]
    ]
    return "; ".join(shown) + (f"; and {len(events) - len(shown)} more" if len(events) > len(shown) else "")
