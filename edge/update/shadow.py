"""A candidate scoring real frames beside the live bundle. Its records and events go nowhere."""

from collections.abc import Mapping

from edge.bundle.loaded import Bundle
from edge.pipeline import Scored
from edge.sources import SourceFacts
from edge.update.comparison import Tally, compare
from edge.update.coverage import silent_pipeline
from firmware_bridge.frames import Block


class Shadow:
    """The live bundle scores a second time here, from the same first frame as the candidate.

    The daemon's own monitors have backgrounds and windows that the candidate has had no time to build. Against them,
    a sound candidate that started inside a plume would seem to miss it.
    """

    def __init__(self, live: Bundle, candidate: Bundle, facts: Mapping[str, SourceFacts]) -> None:
        self.candidate = candidate
        self._pipelines = silent_pipeline(live, facts), silent_pipeline(candidate, facts)

    def score(self, source: str, block: Block) -> dict[str, Tally]:
        """Raises whatever the candidate does."""
        live, candidate = (alarms_of(pipeline.score(source, block)) for pipeline in self._pipelines)
        absent = [None] * len(block)
        return {name: compare(live.get(name, absent), alarms) for name, alarms in candidate.items()}


def alarms_of(scored: Scored) -> dict[str, list[bool | None]]:
    return {name: [verdict.alarm for verdict in verdicts] for name, verdicts in scored.verdicts.items()}
