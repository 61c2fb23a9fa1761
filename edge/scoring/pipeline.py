"""The one pipeline from blocks to records. `score`, `run`, evaluation and shadow scoring all drive it."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, repeat
from operator import itemgetter

import msgspec
from msgspec import field

from edge.scoring.binding import Selection, locate
from edge.scoring.clock import SourceClock
from edge.scoring.facts import SourceFacts
from edge.scoring.feed import Feed
from edge.scoring.history import History
from edge.scoring.join import Join
from edge.scoring.monitor import Bundle, Context, LoadedModel, Readings, RowEvents
from edge.scoring.records import AlarmEvent, Event, FrameRecord, Record, Unscored, Verdict, frame_record_type
from edge.scoring.states import Memory, SavedStates, SourceStates
from firmware_bridge.channels import ColumnError
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Block, Channel, Layout

MAX_BLOCK_ROWS = 256
"""Monitors never see more rows at once, which bounds their memory."""


class BindingError(RoadwatchError):
    """A source that cannot be read as its facts say it should be."""


def refuse(problem: str) -> None:
    raise BindingError(problem)


def reraise(monitor: str, error: Exception) -> None:
    raise error


def _unscored(reason: str, rows: int) -> list[Verdict]:
    return [Unscored("unknown", None, reason)] * rows


class Scored(msgspec.Struct, gc=False):
    """What one block gave."""

    frames: list[FrameRecord]
    verdicts: dict[str, list[Verdict]]
    """The frames' verdicts again, by monitor."""
    row_events: RowEvents
    kinds: Mapping[str, str]
    """The kind of each of those monitors."""
    clock_s: Sequence[float] = ()
    """Each frame's time as the monitors had it, if it was scored."""

    @property
    def events(self) -> list[Event]:
        return [event for _, event in self.row_events]

    def __getitem__(self, rows: slice) -> "Scored":
        """These frames, with no events."""
        verdicts = {name: all_rows[rows] for name, all_rows in self.verdicts.items()}
        return Scored(self.frames[rows], verdicts, [], self.kinds, self.clock_s[rows])

    def records(self) -> Sequence[Record]:
        """Frames and events in order, each event after the frame that raised it."""
        if not self.row_events:
            return self.frames
        records: list[Record] = list(self.frames)
        for row, event in reversed(self.row_events):
            records.insert(row + 1, event)
        return records


class _BoundSource(msgspec.Struct):
    name: str
    facts: SourceFacts
    layout: Layout
    states: SourceStates
    clock: SourceClock = field(default_factory=SourceClock)
    bound: dict[str, Feed] = field(default_factory=dict)
    unbound: dict[str, str] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    record_type: Callable[..., FrameRecord] = FrameRecord


class Pipeline:
    """Binds a bundle's monitors to sources as their columns become known, and scores their blocks. It does no I/O."""

    def __init__(
        self,
        bundle: Bundle,
        facts: Mapping[str, SourceFacts] | SourceFacts | None = None,
        *,
        track: History | None = None,
        id_prefix: str = "",
        on_problem: Callable[[str], None] = refuse,
        on_failure: Callable[[str, Exception], None] = reraise,
    ) -> None:
        """Take facts for each source by name, or one set for all.

        `on_problem` hears of a unit that cannot be used, or a configured monitor that cannot bind. If it returns,
        scoring goes on without that input. By default it raises BindingError. `on_failure` hears of a monitor that
        raised an error. If it returns, that monitor's verdicts for the block are unknown.
        """
        self.bundle = bundle
        self.on_readings: Callable[[str, str, tuple[Channel, ...], Readings], None] | None = None
        """Is shown the source, the monitor, its channels and its readings, before those are scored."""
        self._facts = {} if facts is None else facts
        self._join = Join(track)
        self._id_prefix = id_prefix
        self._on_problem, self._on_failure = on_problem, on_failure
        self._ids_given: Counter[str] = Counter()
        self._sources: dict[str, _BoundSource] = {}
        self._states: defaultdict[str, SourceStates] = defaultdict(lambda: SourceStates(self._new_id))

    @property
    def layouts(self) -> dict[str, Layout]:
        """The columns of each source that has sent a frame."""
        return {name: source.layout for name, source in self._sources.items()}

    def monitors_of(self, source: str) -> tuple[str, ...]:
        return tuple(self._sources[source].bound) if source in self._sources else ()

    def passing_checks(self, source: str, monitor: str, last: Verdict) -> list[str]:
        return sorted(self._sources[source].bound[monitor].monitor.passing_checks(last))

    def facts_of(self, source: str) -> SourceFacts:
        return self._facts if isinstance(self._facts, SourceFacts) else self._facts.get(source, SourceFacts())

    def states_of(self, source: str) -> SourceStates:
        return self._states[source]

    def why_unbound(self, source: str) -> dict[str, str]:
        """For each monitor that does not read a source that has sent a frame, the reason."""
        return self._sources[source].unbound

    def explain_unread(self, source: str) -> str:
        """A message for a source that no monitor reads."""
        reasons = "; ".join(f"{name}: {reason}" for name, reason in self.why_unbound(source).items())
        names = [channel.name for channel in self._sources[source].layout.channels]
        columns = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
        return (
            f"No monitor can read {source} ({reasons}). Its columns are {columns}. "
            "Give a --bundle that was trained on them, or map a column with --channel CHANNEL=COLUMN."
        )

    def score(self, source_name: str, block: Block) -> Scored:
        """Score a block of any size. Raises whatever `on_problem` and `on_failure` raise."""
        source = self._sources.get(source_name)
        row_events: RowEvents = []
        if source is None or source.layout is not block.layout:
            row_events += [(0, event) for event in self.connect(source_name, block.layout)]
            source = self._sources[source_name]
        self._join.take(source_name, block)
        clock_s, breaks = source.clock.advance(block)

        verdicts: dict[str, list[Verdict]] = {name: [] for name in source.bound}
        rows = len(clock_s)
        if rows <= MAX_BLOCK_ROWS and not breaks:
            self._score_unbroken(source, block, clock_s, 0, verdicts, row_events)
        else:
            for start, stop in pairwise(sorted({*range(0, rows, MAX_BLOCK_ROWS), *breaks, rows})):
                if start in breaks:
                    row_events += [(start, event) for event in self._restart(source)]
                self._score_unbroken(source, block[start:stop], clock_s[start:stop], start, verdicts, row_events)

        frames = self._frames(source_name, block, source.record_type, verdicts)
        source.states.last_frame = frames[-1]
        if row_events:
            row_events.sort(key=itemgetter(0))
            for row, event in row_events:
                self._stamp(event, frames[row])
        return Scored(frames, verdicts, row_events, source.kinds, clock_s)

    def abandon(self, source_name: str, block: Block, reason: str) -> Scored:
        """After `score` has raised an error: unknown verdicts for its block. The next block binds the source afresh."""
        source = self._sources.pop(source_name, None)
        self._join.disconnect(source_name)
        kinds = source.kinds if source else {}
        verdicts = {name: _unscored(reason, len(block)) for name in kinds}
        frames = self._frames(source_name, block, frame_record_type(tuple(kinds)), verdicts)
        return Scored(frames, verdicts, [(0, event) for event in self.interrupt(source_name)], kinds)

    def connect(self, source_name: str, layout: Layout) -> list[Event]:
        """Bind monitors to a source's columns, as `score` does by itself. Returns the events of any that lose it."""
        facts = self.facts_of(source_name)
        source = self._sources.setdefault(
            source_name, _BoundSource(source_name, facts, layout, self._states[source_name])
        )
        source.layout, source.states.own.format, source.states.own.preamble = layout, layout.format, layout.preamble
        self._join.connect(source_name, layout, facts)
        return self._bind(source)

    def interrupt(self, source_name: str) -> list[Event]:
        """A source fell silent: finish whatever cannot span that. Its next frames show how long it lasted."""
        states = self._states[source_name]
        for name in self.monitors_of(source_name):
            self._sources[source_name].bound[name].monitor.update_state()
        return [self._stamp(event, states.last_frame) for event in states.interrupt(states.by_monitor)]

    def close(self) -> list[Event]:
        """End every source, and forget it."""
        events = [event for name in self._sources for event in self.interrupt(name)]
        self._join = Join(self._join.track)
        self._sources.clear()
        self._states.clear()
        return events

    def rename(self, source_name: str, new_name: str) -> None:
        """Let a source go on under another name, as when a logger starts its next hourly file."""
        if source := self._sources.pop(source_name, None):
            source.name, self._sources[new_name] = new_name, source
            self._states[new_name] = self._states.pop(source_name)
            self._join.disconnect(source_name)

    def swap(self, bundle: Bundle) -> list[Event]:
        """Go on with another bundle. Each monitor takes over from the one of its name, so open alarms stay open."""
        self.bundle = bundle
        sources = self._sources.values()
        return [self._stamp(event, source.states.last_frame) for source in sources for event in self._bind(source)]

    def relearn(self, monitor: str | None) -> list[Event]:
        """Make one monitor, or all, learn this vehicle afresh."""
        events = []
        for source_name, states in self._states.items():
            names = [name for name in states.by_monitor if monitor in (name, None)]
            events += [self._stamp(event, states.last_frame) for name in names for event in states.relearn(name)]
            for name in set(names) & set(self.monitors_of(source_name)):
                self._sources[source_name].bound[name].monitor.restart_windows()
        return events

    def all_states(self) -> SavedStates:
        return {(source, name): own.encoded(name) for source, own in self._states.items() for name in own.by_monitor}

    def save(self, max_bytes: float = math.inf) -> SavedStates:
        """The states that have changed since the last call. Those over `max_bytes` are given only now and then."""
        sources = self._states.items()
        return {(source, name): saved for source, states in sources for name, saved in states.save(max_bytes)}

    def update_states(self) -> None:
        """Before `save`: make the monitors put in all that they have learnt so far."""
        for source in self._sources.values():
            for feed in source.bound.values():
                feed.monitor.update_state()

    def restore(self, saved: SavedStates) -> list[Event]:
        """Before any frame: carry on from what an earlier run saved. Closes what cannot span the time between."""
        events = []
        for (source, name), data in saved.items():
            states = self._states[source]
            if states.restore(name, data):
                events += [self._stamp(event, states.last_frame) for event in states.interrupt([name])]
        return events

    def _frames(
        self, source: str, block: Block, record_type: Callable[..., FrameRecord], verdicts: dict[str, list[Verdict]]
    ) -> list[FrameRecord]:
        version = repeat(self.bundle.version)
        return list(map(record_type, repeat(source), block.seq, block.time_s, version, *verdicts.values()))

    def _score_unbroken(
        self,
        source: _BoundSource,
        block: Block,
        clock_s: Sequence[float],
        first_row: int,
        verdicts: dict[str, list[Verdict]],
        row_events: RowEvents,
    ) -> None:
        paced = source.clock.has_own_time or block.arrival_s is not None
        for name, bound in source.bound.items():
            try:
                watcher = self.on_readings and functools.partial(
                    self.on_readings, source.name, name, bound.monitor.channels
                )
                new_verdicts, new_events = bound.score(block, clock_s, paced, watcher)
            except Exception as error:  # noqa: BLE001  (the other monitors must go on)
                self._on_failure(name, error)
                bound.monitor.restart_windows()
                new_verdicts, new_events = _unscored(f"the monitor failed: {error}", len(block)), []
            if (selection := bound.rows.selection).unit_doubt or selection.settled_units:
                self._note_methane_check(source, selection)
            verdicts[name] += new_verdicts
            for row, event in new_events:
                event.monitor = name
                row_events.append((first_row + row, event))

    def _note_methane_check(self, source: _BoundSource, selection: Selection) -> None:
        source.states.own.units |= selection.settled_units
        doubt, selection.unit_doubt, selection.settled_units = selection.unit_doubt, None, {}
        if doubt:
            self._on_problem(f"{source.name}: {doubt}")

    def _bind(self, source: _BoundSource) -> list[Event]:
        bound: dict[str, Feed] = {}
        memories: dict[str, Memory] = {}
        states, required = source.states, source.facts.monitors
        unbound = dict.fromkeys(required or (), "the bundle has no model of that name")
        for feed in source.bound.values():
            feed.monitor.update_state()
        for position, model in enumerate((*self.bundle.models, *self.bundle.standby)):
            if (name := model.spec.name) in bound:
                continue
            memory = states.by_monitor.get(name)
            memory = memory if memory and memory.kind == model.spec.kind else states.new_memory(name, model.spec.kind)
            is_wanted = required is None or name in required
            started = self._start(source, model, memory) if is_wanted else "it is not configured"
            if not isinstance(started, str):
                bound[name], memories[name], memory.state = started, memory, started.monitor.state
                unbound.pop(name, None)
            elif position < len(self.bundle.models) or name in (required or ()):
                unbound[name] = started
        events = states.hand_over(memories)
        source.kinds = {name: memory.kind for name, memory in memories.items()}
        source.bound, source.unbound, source.record_type = bound, unbound, frame_record_type(tuple(bound))
        for name in unbound.keys() & set(required or ()):
            self._on_problem(f"Monitor {name!r} cannot read {source.name}: {unbound[name]}.")
        return events

    def _start(self, source: _BoundSource, model: LoadedModel, memory: Memory) -> Feed | str:
        """A model at work on a source, or the reason that it cannot be."""

        def column_of(channel: Channel) -> Channel | None:
            found = locate([channel], source.layout, source.facts)[0]
            return found[1] if found else None

        spec = model.spec.for_source(source.facts, column_of)
        present = [found is not None for found in locate(spec.channels, source.layout, source.facts)]
        if reason := spec.why_unreadable(present):
            return reason
        name, earlier = model.spec.name, source.bound.get(model.spec.name)
        windows = earlier and earlier.monitor.windows
        unitless = {column.name for column in source.layout.channels if not column.unit}
        settled = {column: unit for column, unit in source.states.own.units.items() if column in unitless}
        facts = msgspec.structs.replace(source.facts, units=settled | source.facts.units)
        try:
            monitor = spec.start(Context(model.graphs, source.facts, column_of, memory.alarms, memory.state, windows))
            feed = Feed(monitor, source.layout, facts, self._join, MAX_BLOCK_ROWS)
            if earlier:
                feed.take_over(earlier)
            return feed
        except ColumnError as error:
            self._on_problem(f"{source.name}: {error}")
            return "it cannot use one of the columns"
        except Exception as error:  # noqa: BLE001  (the other monitors must go on)
            self._on_failure(name, error)
            return f"it failed to start: {error}"

    def _restart(self, source: _BoundSource) -> list[Event]:
        events = source.states.interrupt(source.bound)
        for name, bound in source.bound.items():
            source.states.by_monitor[name].alarms.restart_streaks()
            bound.restart()
        return events

    def _new_id(self, counter: str) -> str:
        self._ids_given[counter] += 1
        return f"{self._id_prefix}{counter}-{self._ids_given[counter]}"

    def _stamp(self, event: Event, frame: FrameRecord | None) -> Event:
        event.id = event.id or self._new_id(f"{event.monitor}-event")
        if frame:
            event.source, event.seq, event.time, event.bundle = frame.source, frame.seq, frame.time, frame.bundle
            if isinstance(event, AlarmEvent) and event.phase != "close":
                self._states[frame.source].date_alarm(event)
        return event
