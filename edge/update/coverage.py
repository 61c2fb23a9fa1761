"""Whether another bundle would leave a running monitor without its source."""

from collections.abc import Collection, Mapping

from edge.bundle.loaded import Bundle
from edge.pipeline import Pipeline
from edge.sources import SourceFacts
from edge.update.store import Watched


def silent_pipeline(bundle: Bundle, facts: Mapping[str, SourceFacts]) -> Pipeline:
    """A pipeline for trials. What it cannot read shows as a lost monitor or an unknown verdict, not as a warning."""
    return Pipeline(bundle, facts, on_problem=lambda _: None)


def lost_monitor(bundle: Bundle, sources: Mapping[str, Watched], may_drop: Collection[str]) -> str | None:
    """A running monitor that this bundle would stop, as a reason to refuse it."""
    pipeline = silent_pipeline(bundle, {name: watched.facts for name, watched in sources.items()})
    for source, watched in sources.items():
        pipeline.connect(source, watched.layout)
        for name in watched.monitors:
            if name not in pipeline.monitors_of(source) and name not in may_drop:
                why = pipeline.why_unbound(source).get(name, "the bundle has no model of that name")
                return f"monitor {name} would lose its source {source} ({why}); if that is meant, --drop-monitor {name}"
    return None
