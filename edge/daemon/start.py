"""Putting a daemon together from its config, and taking it apart again.

What only some configs need is imported where it is used, so that the others start sooner and stay smaller.
"""

import gc
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from edge.daemon.config import Config
from edge.daemon.loop import Daemon
from edge.daemon.scorer import LiveScorer
from edge.daemon.sinks.journal import JournalSink
from edge.daemon.sinks.sink import Sink
from edge.daemon.sinks.status_file import StatusFile
from edge.daemon.sinks.stdout import EventLog, Printer, never_block_on_logs
from edge.daemon.source import Source
from edge.journal.batches import SourceSetup
from edge.journal.writer import Journal
from edge.system.memory import return_freed_pages
from edge.system.state import StateFolder
from edge.system.wakeup import Wakeup
from firmware_bridge.errors import RoadwatchError

if TYPE_CHECKING:
    from edge.update.supervisor import Supervisor

_LOCK_WAIT_S = 3.0  # Long enough for an `install` that holds the folder to finish.
_RUN_ID_BYTES = 6

log = logging.getLogger(__name__)


def run_daemon(config: Config, state: StateFolder | None, *, prints: bool, frame_limit: int | None) -> None:
    """Run until a signal or the limit. Without a state folder, nothing is written to disk.

    Raises RoadwatchError or OSError.
    """
    run = os.urandom(_RUN_ID_BYTES).hex()  # Ids then need neither a clock nor anything remembered.
    wakeup = Wakeup()
    never_block_on_logs()
    with ExitStack() as cleanup:
        if state:
            _create(state)
            cleanup.enter_context(state.lock(_LOCK_WAIT_S))
        setups = {name: SourceSetup(settings.facts) for name, settings in config.sources.items()}
        clip_bytes_a_day = config.mqtt.clip_bytes_a_day if config.mqtt else 0
        # It opens on its own thread, while the bundle loads.
        journal = state and Journal(state.journal, config.journal.max_mib, run, setups, wakeup.ring, clip_bytes_a_day)
        if journal:
            cleanup.callback(journal.close)
        scorer = LiveScorer(config, state, run)
        return_freed_pages()
        if scorer.supervisor:
            cleanup.enter_context(_stopping_cleanly(scorer.supervisor))
        if journal:
            scorer.restore(journal.saved_states())
        sources = {
            name: Source(name, settings, scorer.pipeline.states_of(name), time.monotonic())
            for name, settings in config.sources.items()
        }
        for source in sources.values():
            source.open(must_be_usable=len(sources) == 1)
            cleanup.callback(source.close)

        sinks: list[Sink] = []
        if state and journal:
            sinks += StatusFile(state), JournalSink(journal, scorer.pipeline)
            if config.mqtt:
                from edge.daemon.sinks.uplink import Uplink

                sinks.append(Uplink(config.mqtt, config.vehicle_id, run, journal, wakeup.ring))
            if clip_bytes_a_day:
                from edge.daemon.sinks.clips import ClipCutter

                sinks.append(ClipCutter(scorer.pipeline, journal, config.vehicle_id))
        if any(source.settings.send_alarms for source in sources.values()):
            from edge.daemon.sinks.firmware import FirmwareAlarms

            sinks.append(FirmwareAlarms(list(sources.values()), scorer.pipeline))
        # With no journal, a reader that leaves, as `head` does, leaves nobody to hear.
        if_reader_leaves = None if journal else wakeup.request_stop
        sinks.insert(0, EventLog(only_troubles=prints))
        if prints:
            sinks.insert(0, Printer(sys.stdout.fileno(), if_reader_leaves))
        gc.freeze()  # Otherwise each full collection walks all that the imports made, and an alarm waits for it.
        Daemon(run, list(sources.values()), scorer, sinks, wakeup, config.memory_budget_mib).run(frame_limit)


@contextmanager
def _stopping_cleanly(supervisor: "Supervisor") -> Iterator[None]:
    """A refused port or config is no fault of the bundle's. Any other error is left to count as a crash."""
    try:
        yield
    except (RoadwatchError, OSError):
        supervisor.stop()
        raise
    supervisor.stop()


def _create(state: StateFolder) -> None:
    """A disk that is full or has turned read-only must not keep the daemon from scoring."""
    try:
        state.create()
    except OSError as error:
        if isinstance(error, PermissionError) or not state.path.is_dir():
            raise
        log.warning(f"Cannot write in {state.path}: {error.strerror}. Scoring goes on.")
