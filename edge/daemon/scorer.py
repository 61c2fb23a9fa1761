"""The pipeline as the daemon drives it: with its bundle's supervisor, and a policy for input that it cannot read."""

import logging
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

from edge.bundle.loaded import load_bundle
from edge.daemon.config import Config
from edge.daemon.source import Source
from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.alarms import Finding, HoldOff
from edge.scoring.binding import locate
from edge.scoring.pipeline import BindingError, Pipeline, Scored
from edge.scoring.records import Event
from edge.scoring.states import SavedStates
from edge.system.state import StateFolder
from firmware_bridge.channels import POSITION
from firmware_bridge.frames import Block, Layout

if TYPE_CHECKING:
    from edge.update.supervisor import Supervisor

_HOLD_OFF = HoldOff(close_after=math.inf, close_after_s=60.0)
"""A problem that comes and goes must not flood the uplink."""
_GATEWAY = ""
"""Stands in the place of a source's name, for problems of the gateway's own."""

log = logging.getLogger(__name__)


class SourceProblem(Finding, kw_only=True):
    """A source cannot be read as its config says, or a part of the daemon failed. The daemon goes on."""

    closing_event = "source_problem_cleared"
    subject_fields = ("source",)
    event: str = "source_problem"
    title: str = "The gateway cannot read or pass on all that it should"
    advice: str = "Run `roadwatch status` on the gateway, and check its config"
    problem: str

    def describe(self) -> str:
        return self.problem


class Relearning(Event, kw_only=True):
    event: str = "relearning"


class LiveScorer:
    """Input that cannot be read, or that makes a monitor fail, becomes an event and an unknown verdict."""

    def __init__(self, config: Config, state: StateFolder | None, run: str) -> None:
        """Load the fixed bundle, else the state folder's active one, else none. Raises RoadwatchError or OSError."""
        facts = {name: source.facts for name, source in config.sources.items()}
        self.supervisor: Supervisor | None = None
        self.events: list[Event] = []
        """These events were raised by no frame."""
        self.has_new_layout = False
        self._source_names, self._state = list(config.sources), state
        self._layouts: dict[str, Layout] = {}
        self._problems: list[str] = []
        self._failures: dict[str, Exception] = {}
        self._unread: set[str] = set()
        bundle = NO_BUNDLE
        if config.bundle:
            bundle = load_bundle(config.bundle, config.memory_budget_mib)
        elif state:
            from edge.update import supervisor  # A fixed bundle needs no supervisor.

            self.supervisor = supervisor.Supervisor(state, config.memory_budget_mib, facts)
            bundle, self.events = self.supervisor.start()
        self.pipeline = Pipeline(
            bundle, facts, id_prefix=f"{run}-", on_problem=self._problems.append, on_failure=self._failures.__setitem__
        )
        self._bundle = bundle
        if config.bundle:
            self._check_configured_monitors(config, config.bundle)

    def restore(self, saved: SavedStates) -> None:
        """Carry on from the last run. The problems of that run's own process ended with it."""
        self.events[:0] = [
            *self.pipeline.restore(saved),
            *self.pipeline.states_of(_GATEWAY).own_alarms.close_all("gone"),
        ]

    def score(self, source: Source, block: Block, now_s: float) -> Scored:
        try:
            scored = self.pipeline.score(source.name, block)
        except Exception as error:  # noqa: BLE001  (nothing that a device sends may end the daemon)
            return self._abandon(source, block, error, now_s)
        source.verdicts = scored.verdicts
        if self._layouts.get(source.name) is not block.layout:
            self._layouts[source.name], source.scoring_problem, self.has_new_layout = block.layout, None, True
            self._note_unread()
            self._log_binding(source.name)
        if self._failures:
            self._take_failures(source, block)
        if source.name in self._unread and not self._problems:
            self._problems.append(source.scoring_problem or self.pipeline.explain_unread(source.name))
        self.events += source.outages.see(scored.verdicts, source.name not in self._unread, now_s)
        if self._problems:
            self._take_problems(source, now_s)
        elif source.scoring_problem and not source.outages.unknown_since_s:
            has_every_monitor = scored.verdicts.keys() >= set(source.settings.monitors or ())
            if has_every_monitor:
                source.scoring_problem = None
        if source.problems.open and not source.scoring_problem:
            self.events += source.problems.passed("", _HOLD_OFF, now_s)
        return scored

    def show_to_trials(self, source: Source, block: Block, scored: Scored) -> None:
        """Call this once a block's records are out. One that could not be scored says nothing about a release."""
        if self.supervisor and source.name in self._layouts:
            self.supervisor.observe(self.pipeline, source.name, block, scored)

    def tick(self) -> None:
        """Call this once a second."""
        if self.supervisor:
            self.events += self.supervisor.poll(self.pipeline)
        if self._bundle is not self.pipeline.bundle:
            self._note_unread()
        for monitor in self._state.take_relearn_requests() if self._state else ():
            self.events += [*self.pipeline.relearn(monitor), Relearning(monitor=monitor)]
        for problem in self._problems:
            self._raise_own(problem)
        self._problems.clear()

    def report(self, problem: str) -> None:
        """A problem of the gateway's own. It is logged now, since it may be the events that cannot get out."""
        log.warning(problem)
        self._raise_own(problem)

    def take_events(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def unbound(self) -> dict[str, str]:
        """The bundle's monitors that read no source, and why."""
        pipeline = self.pipeline
        # With no bundle, nobody asked for any one monitor, so it is enough that some source is read.
        if pipeline.bundle.version is None and any(map(pipeline.monitors_of, self._source_names)):
            return {}
        return {
            name: "; ".join(f"{source}: {pipeline.why_unbound(source)[name]}" for source in pipeline.layouts)
            or "no source has sent a frame yet"
            for name in (model.spec.name for model in pipeline.bundle.models)
            if not any(name in pipeline.monitors_of(source) for source in self._source_names)
        }

    def _check_configured_monitors(self, config: Config, bundle: Path) -> None:
        present = [model.spec.name for model in (*self.pipeline.bundle.models, *self.pipeline.bundle.standby)]
        for name, source in config.sources.items():
            if absent := set(source.monitors or ()) - set(present):
                raise BindingError(
                    f"Source {name!r} is configured for monitor {min(absent)!r}, but {bundle.name} has only: "
                    f"{', '.join(present)}."
                )

    def _abandon(self, source: Source, block: Block, error: Exception, now_s: float) -> Scored:
        scored = self.pipeline.abandon(source.name, block, f"the frame could not be scored: {error}")
        source.verdicts = scored.verdicts
        self._layouts.pop(source.name, None)
        self.events += source.outages.see(scored.verdicts, False, now_s)
        self._problems.append(f"Its frames could not be scored: {error}.")
        self._take_problems(source, now_s)
        return scored

    def _take_failures(self, source: Source, block: Block) -> None:
        failures = self._failures.copy()
        self._failures.clear()
        self._problems += [f"Monitor {name} failed on {source.name}: {error}." for name, error in failures.items()]
        if self.supervisor:
            self.events += self.supervisor.failed(self.pipeline, source.name, block, failures)

    def _take_problems(self, source: Source, now_s: float) -> None:
        problem = " ".join(self._problems)
        self._problems.clear()
        finding = SourceProblem(source=source.name, time=round(time.time(), 3), problem=problem)
        is_first_of_run = not source.problems.streaks
        self.events += source.problems.found("", finding, _HOLD_OFF, now_s, is_news=is_first_of_run)
        source.scoring_problem = problem

    def _raise_own(self, problem: str) -> None:
        alarms = self.pipeline.states_of(_GATEWAY).own_alarms["problem"]
        self.events += alarms.found(problem, SourceProblem(problem=problem))

    def _note_unread(self) -> None:
        """A source that no monitor reads is still of use if it gives its positions to another."""
        pipeline, self._bundle = self.pipeline, self.pipeline.bundle
        self._unread = {
            name
            for name, layout in pipeline.layouts.items()
            if not pipeline.monitors_of(name)
            and (len(self._source_names) == 1 or not all(locate(POSITION[:2], layout, pipeline.facts_of(name))))
        }

    def _log_binding(self, source: str) -> None:
        if (monitors := self.pipeline.monitors_of(source)) or source in self._unread:
            log.info(f"{source}: read by {', '.join(monitors) or 'no monitor'}.")
        else:
            log.info(f"{source}: gives its positions to the other sources.")
        for name, reason in self.unbound().items() if len(self._layouts) == len(self._source_names) else ():
            log.warning(f"Monitor {name} reads no source ({reason}).")
