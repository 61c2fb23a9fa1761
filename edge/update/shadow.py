"""Trying a candidate beside the live bundle: which sources it reads, and how it scores. Its records go nowhere."""

import math
from collections.abc import Callable, Collection, Mapping

from edge.monitors.codes.monitor import CodesSpec
from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.facts import SourceFacts
from edge.scoring.monitor import Bundle
from edge.scoring.pipeline import Pipeline, reraise
from edge.update.comparison import Tally, compare
from edge.update.store import WatchedSource
from firmware_bridge.frames import Block


class Shadow:
    """The live bundle scores a second time here, from the same first frame as the candidate.

    The daemon's own monitors have backgrounds and windows that the candidate has had no time to build. Against them,
    a sound candidate that started inside an episode would seem to miss it.
    """

    def __init__(self, live: Pipeline, candidate: Bundle, facts: Mapping[str, SourceFacts]) -> None:
        self.candidate = candidate
        self._failures: tuple[dict[str, Exception], ...] = {}, {}
        self._pipelines = [
            silent_pipeline(bundle, facts, failures.__setitem__)
            for bundle, failures in zip((live.bundle, candidate), self._failures, strict=True)
        ]
        for pipeline in self._pipelines:
            pipeline.restore(live.all_states())

    def score(self, source: str, block: Block) -> dict[str, Tally]:
        """Raises the error of a monitor that fails where the live one does not. Where both fail, the input is bad."""
        for failures in self._failures:
            failures.clear()
        live, candidate = (pipeline.score(source, block).verdicts for pipeline in self._pipelines)
        for name, error in self._failures[1].items():
            if name in live and name not in self._failures[0]:
                raise error
        tallies = {}
        for name in candidate.keys() & monitors_on_trial(self.candidate):
            rows = [row for row, verdict in enumerate(candidate[name]) if verdict.longest_wait_s < math.inf]
            before = [live[name][row].alarm if name in live else None for row in rows]
            tallies[name] = compare(before, [candidate[name][row].alarm for row in rows])
        return tallies


def monitors_on_trial(bundle: Bundle) -> set[str]:
    """Return the monitors that a release brings. Those that need no training are part of the gateway's software."""
    models = (model for model in bundle.models if not isinstance(model.spec, CodesSpec))  # Names change no verdict.
    return {model.spec.name for model in models if not any(model is own for own in NO_BUNDLE.models)}


def fails_on(bundle: Bundle, facts: Mapping[str, SourceFacts], source: str, block: Block) -> dict[str, bool]:
    """Say, for each monitor that reads this block when started afresh, whether it raises an error."""
    failures: dict[str, Exception] = {}
    scored = silent_pipeline(bundle, facts, failures.__setitem__).score(source, block)
    return {name: name in failures for name in (*scored.verdicts, *failures)}


def silent_pipeline(
    bundle: Bundle, facts: Mapping[str, SourceFacts], on_failure: Callable[[str, Exception], None] = reraise
) -> Pipeline:
    """Make a pipeline for trials, which logs no warnings. Its problems show as lost monitors or unknown verdicts."""
    return Pipeline(bundle, facts, on_problem=lambda _: None, on_failure=on_failure)


def monitors_with_a_source(bundle: Bundle, sources: Mapping[str, WatchedSource]) -> set[str]:
    """Return the monitors on trial that can read one of these sources, plugged in or not."""
    pipeline = _connected(bundle, sources)
    return {name for source in sources for name in pipeline.monitors_of(source)} & monitors_on_trial(bundle)


def lost_monitor(bundle: Bundle, sources: Mapping[str, WatchedSource], may_drop: Collection[str]) -> str | None:
    """If this bundle would stop a running monitor, return that as a reason to refuse it."""
    pipeline = _connected(bundle, sources)
    for source, watched in sources.items():
        for name in watched.monitors:
            if name not in pipeline.monitors_of(source) and name not in may_drop:
                why = pipeline.why_unbound(source).get(name, "the bundle has no model of that name")
                return f"monitor {name} would lose its source {source} ({why}); if that is meant, --drop-monitor {name}"
    return None


def _connected(bundle: Bundle, sources: Mapping[str, WatchedSource]) -> Pipeline:
    pipeline = silent_pipeline(bundle, {name: watched.facts for name, watched in sources.items()})
    for source, watched in sources.items():
        pipeline.connect(source, watched.layout)
    return pipeline
