"""What a monitor is, and what a bundle says about one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Self

import msgspec

from edge.scoring.alarms import AlarmTable
from edge.scoring.facts import SourceFacts
from edge.scoring.records import Event, Verdict
from edge.scoring.runtime import Graph, GraphError
from firmware_bridge.frames import Channel, Floats, Report

Name = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_-]{0,63}\Z")]
Line = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f]{1,160}\Z")]
"""A short line of a fleet's own words."""
RowEvents = list[tuple[int, Event]]
"""Events, each with the row of the block that raised it."""


class Readings(msgspec.Struct, gc=False):
    """A block as one monitor sees it."""

    values: Floats
    """A row a frame, in the order and units of `Monitor.channels`. NaN is missing. The monitor may overwrite it."""
    time_s: Sequence[float | None]
    """The frames' own times, for records."""
    clock_s: Sequence[float]
    """The time to reason with. It never steps back, and goes on while the device's own clock stands still."""
    paced: bool
    """False for a table without times, whose clock merely counts a second a row."""
    reports: Sequence[Sequence[Report]] = ()
    """These are each row's trouble-code reports, for a monitor that `reads_reports`."""


class MonitorState(msgspec.Struct, tag_field="kind"):
    """What a monitor must not forget: what it has learnt about this vehicle. Its alarms are kept for it.

    The pipeline keeps it through a swap of bundles, and the journal through a restart or a power cut. So each kind is
    a small, tagged subclass, and a field that is added to one needs a default.
    """

    @classmethod
    def of(cls, context: "Context") -> Self:
        """The state to carry on from, or else a new one."""
        return context.state if isinstance(context.state, cls) else cls()

    def interrupt(self, alarms: AlarmTable) -> list[Event]:
        """The stream broke or ended, so finish whatever cannot span that. Silence mends no fault."""
        return []

    def relearn(self) -> None:
        """The vehicle was repaired, so forget what was learnt about it."""


class Context(msgspec.Struct, frozen=True):
    """What a monitor is given as it starts on one source."""

    graphs: Mapping[str, Graph]
    facts: SourceFacts
    column_of: Callable[[Channel], Channel | None]
    """The source's column for a channel, if it has one."""
    alarms: AlarmTable
    """Where it reports its findings."""
    state: MonitorState | None = None
    windows: object = None
    """With `state`, what the last monitor of this name left. Its model and channels may have been different."""


class Monitor(ABC):
    """Scores one source. Wherever blocks are cut, its decisions and events are the same."""

    channels: tuple[Channel, ...]
    """All that it reads. Position channels that the source lacks are filled in from the vehicle's track."""
    auxiliary_slots: Sequence[int] = ()
    """These places in `channels` are needed but not watched, so they may come from any of a vehicle's buses."""
    period_s: float | None = None
    """How far apart it wants its rows, from a source that sends its channels apart. None is a row for each reading."""
    reads_reports = False
    """Whether it wants each frame as it came, with its reports. NaN then means that a channel was not read."""
    state: MonitorState | None = None
    """The monitor changes its state in place."""
    windows: object = None
    """What it holds of recent frames. That is handed to a monitor that replaces it in mid-stream, and never stored."""

    @abstractmethod
    def score(self, readings: Readings) -> tuple[Sequence[Verdict], RowEvents]:
        """A verdict for each row, and the events that they raise."""

    def passing_checks(self, last: Verdict) -> Iterable[str]:
        """The checks that have lately passed, as findings name them. An empty name stands for all of its checks.

        By these the office can close an alarm that the vehicle has forgotten, so name only what is proven.
        """
        return ()

    def restart_windows(self) -> None:  # noqa: B027  (not every monitor has windows)
        """The frames that come next do not follow on from the last."""

    def update_state(self) -> None:  # noqa: B027
        """The stream or the monitor is about to end, so put into `state` whatever is put there only now and then."""


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", forbid_unknown_fields=True):
    """All that a gateway needs to know about a model, besides its graphs. Each kind is a tagged subclass."""

    name: Name
    """The key of its verdicts in frame records."""
    channels: tuple[Channel, ...]

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def for_source(self, facts: SourceFacts, column_of: Callable[[Channel], Channel | None]) -> Self:
        """Itself, with whatever the vehicle's own facts add to it."""
        return self

    def why_unreadable(self, present: Sequence[bool]) -> str | None:
        """Why a source that has just these of `channels` cannot be monitored, or None if it can."""
        missing = [channel.name for channel, found in zip(self.channels, present, strict=True) if not found]
        if len(missing) * 2 < len(present):
            return None
        return f"{len(missing)} of its {len(present)} channels are absent, such as {', '.join(missing[:3])}"

    def graph(self, context: Context, name: str) -> Graph:
        """Raises GraphError if the bundle gave this model none of that name."""
        if name not in context.graphs:
            raise GraphError(f"Model {self.name!r} lacks its {name} graph. Train and export it again.")
        return context.graphs[name]

    def start(self, context: Context) -> Monitor:
        raise NotImplementedError

    def describe(self) -> dict[str, str]:
        """Its recipe and thresholds, by label, for `inspect`."""
        raise NotImplementedError


class LoadedModel(msgspec.Struct, frozen=True):
    spec: ModelSpec
    graphs: Mapping[str, Graph]


class Bundle(msgspec.Struct, frozen=True):
    version: str | None
    models: tuple[LoadedModel, ...]
    standby: tuple[LoadedModel, ...] = ()
    """These run on any source that they can read, unless a model of their name does, and are never missed."""
