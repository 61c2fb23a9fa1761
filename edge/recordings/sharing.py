"""Working through many logs on every processor, with exactly the result that one would give.

Each worker takes a later share of the logs, starts it knowing nothing of the earlier ones, and leaves its results on
disk in pieces. This process goes through the logs in order. It takes each piece that does not depend on what the worker
could not know, and does the rest itself. That includes whatever made a worker fail, so errors come in order too.
"""

import gc
import logging
import multiprocessing
import os
import pickle
import queue
import shutil
import signal
import tempfile
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import accumulate, chain, dropwhile, groupby, islice, pairwise
from logging.handlers import QueueHandler
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, Generic, NamedTuple, TypeVar

from edge.journal.database import journal_file
from edge.recordings.reader import LogFiles
from edge.recordings.recording import Recording
from edge.system.jobs import jobs
from edge.system.progress import progress_bar
from firmware_bridge import errors

Item = TypeVar("Item")

LEAST_BYTES_A_JOB = 2**21
"""A smaller share would be done sooner than a worker can start."""
_SHARES_DIFFER_BY = 0.1
_POLL_S = 0.005


class Boundary(NamedTuple):
    """A log starts here with nothing under way, so that work can pass from one process to another."""

    number: int
    receipt: Any = None
    """This is the `Work.receipt` of the piece that ends here."""


class Work(ABC, Generic[Item]):
    """The work and its items pass between processes, so both must pickle."""

    @abstractmethod
    def run(self, recordings: Iterable[Recording]) -> Iterator[Item | Boundary]: ...

    def receipt(self) -> Any:
        """Return what the work since the last boundary took for granted, and what it left behind."""
        return None

    def accept(self, receipt: Any) -> bool:
        """Carry on from the end of another's piece, if it is what this work would have given."""
        return True


class EachAlone(Work[Item]):
    """Work that carries nothing from one recording to the next."""

    def __init__(self, function: Callable[[Recording], Iterable[Item]]) -> None:
        self._function = function

    def run(self, recordings: Iterable[Recording]) -> Iterator[Item | Boundary]:
        for number, of_one_file in groupby(recordings, attrgetter("number")):
            yield Boundary(number)
            for recording in of_one_file:
                yield from self._function(recording)


def share_out(work: Work[Item], files: LogFiles, description: str) -> Iterator[Item]:
    """The items of `work.run` on all the logs. Raises what that does."""
    with _Workers(work, files) as workers, progress_bar(description, len(files.paths), "logs") as show:
        remaining: Iterator[Item | Boundary] | None = work.run(files.recordings())
        while remaining:
            items, remaining = remaining, None
            for item in items:
                show(workers.done())
                if not isinstance(item, Boundary):
                    yield item
                    continue
                number = item.number
                while (end := workers.end_of_piece(number)) and work.accept(end.receipt):
                    yield from workers.items_of_piece(number)
                    files.count_as_read(range(number, number := end.number))
                if number > item.number:
                    remaining = _from_first_boundary(work.run(files.recordings(number)))
                    break


def _from_first_boundary(items: Iterator[Item | Boundary]) -> Iterator[Item | Boundary]:
    """Skip to the first boundary in silence, since the piece that ends there gives the same items and warnings."""
    logging.disable()
    try:
        first = list(islice(dropwhile(lambda item: not isinstance(item, Boundary), items), 1))
    finally:
        logging.disable(logging.NOTSET)
    return chain(first, items)


def shares_of(paths: Sequence[Path], most: int) -> list[range]:
    """Runs of logs of about one size. Each ends where the names change most, as they do between vehicles or days."""
    if most < 2 or not all(path.is_file() or path.is_dir() for path in paths):  # A pipe can be read only once.
        return [range(len(paths))]
    ends = list(accumulate(journal_file(path).stat().st_size for path in paths))
    count = min(most, sum(ends[-1:]) // LEAST_BYTES_A_JOB)
    starts = {0, len(paths)}
    for share in range(1, count):
        ideal, slack = share * ends[-1] / count, _SHARES_DIFFER_BY * ends[-1] / count
        nearest = min(range(len(paths) - 1), key=lambda last: abs(ends[last] - ideal), default=0)
        close = {nearest, *range(bisect_left(ends, ideal - slack), bisect_right(ends, ideal + slack))}
        alike = {at: len(os.path.commonprefix(paths[at : at + 2])) for at in close}  # noqa: RUF071  (letters count)
        starts.add(min((alike[at], abs(ends[at] - ideal), at) for at in close)[-1] + 1)
    return [range(*pair) for pair in pairwise(sorted(starts))]


class _Workers(ExitStack):
    def __init__(self, work: Work[Any], files: LogFiles) -> None:
        super().__init__()
        self._files, self._shares = files, shares_of(files.paths, jobs())[1:]
        self._processes: list[multiprocessing.Process] = []
        if self._shares:
            self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="roadwatch-")))
            self._reached = multiprocessing.RawArray("q", len(self._shares))
        for index, share in enumerate(self._shares):
            worker = _Worker(work, files, share, self._folder, self._reached, index)
            self._processes.append(process := multiprocessing.Process(target=worker.run, daemon=True))
            process.start()
            self.callback(process.join)
            self.callback(process.kill)

    def done(self) -> int:
        """How many logs have been worked on, here or by a worker."""
        own = self._files.current
        shares = enumerate(self._shares)
        return own + sum(max(min(self._reached[at], share.stop) - max(share.start, own), 0) for at, share in shares)

    def end_of_piece(self, number: int) -> Boundary | None:
        """Waits for the piece that starts with this log. None if no worker makes one."""
        for share, process in zip(self._shares, self._processes, strict=True):
            if number in share:
                while not (path := self._folder / f"{number}.end").exists() and process.is_alive():
                    process.join(_POLL_S)
                return pickle.loads(path.read_bytes()) if path.exists() else None
        return None

    def items_of_piece(self, number: int) -> Iterator[Any]:
        with (path := self._folder / f"{number}.items").open("rb") as file:
            for item in unpickled(file):
                if not isinstance(item, logging.LogRecord):
                    yield item
                elif item.name == errors.__name__:  # Each process has said it once.
                    errors.say_once(item.getMessage())
                elif (log := logging.getLogger(item.name)).isEnabledFor(item.levelno):
                    log.handle(item)
        path.unlink()


def unpickled(file: IO[bytes]) -> Iterator[Any]:
    """All that was pickled into a file of our own, one after another."""
    with suppress(EOFError):
        while True:
            yield pickle.load(file)


class _Worker(NamedTuple):
    work: Work[Any]
    files: LogFiles
    share: range
    folder: Path
    reached: Any
    place: int

    def run(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.set_threshold(10_000)
        said: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logging.basicConfig(handlers=[QueueHandler(said)], format="%(message)s", level=logging.INFO, force=True)
        with suppress(errors.RoadwatchError, OSError):  # The first process meets the same error in its turn.
            self._make_pieces(said)

    def _make_pieces(self, said: "queue.SimpleQueue[logging.LogRecord]") -> None:
        """A piece that begins in this share is finished, even beyond it."""
        parent, items = multiprocessing.parent_process(), _from_first_boundary(self._items())
        boundary: Any = next(items)
        while (number := boundary.number) in self.share:
            with (self.folder / f"{number}.items").open("wb") as file:
                for item in items:
                    while not said.empty():
                        pickle.dump(said.get(), file)
                    if parent and not parent.is_alive():
                        shutil.rmtree(self.folder)
                        return
                    self.reached[self.place] = self.files.current
                    if isinstance(item, Boundary):
                        boundary = item
                        break
                    pickle.dump(item, file)
            (partial := self.folder / f"{number}.partial").write_bytes(pickle.dumps(boundary))
            partial.replace(partial.with_suffix(".end"))

    def _items(self) -> Iterator[Any]:
        yield from self.work.run(self.files.recordings(self.share.start))
        yield Boundary(len(self.files.paths), self.work.receipt())
