"""Progress on standard error: a bar on a terminal, and nothing in a pipe or for a program that calls our API."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

_Item = TypeVar("_Item")
_QUIET_S = 1.0

log = logging.getLogger(__name__)


def _is_shown() -> bool:
    return log.isEnabledFor(logging.INFO) and sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def progress_bar(description: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Gives a function to call, as often as you like, with how much is done."""
    if not _is_shown():
        yield lambda _done: None
        return
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    tqdm.monitor_interval = 0  # Its thread would make it unsafe to start workers.
    bar = tqdm(desc=description, total=total, unit=f" {unit}", leave=False, delay=_QUIET_S, miniters=0, smoothing=0)
    with bar, logging_redirect_tqdm():
        yield lambda done: bar.update(max(done - bar.n, 0))


def above_bars() -> AbstractContextManager[None]:
    """Print inside this while a bar may be showing."""
    if not _is_shown():
        return nullcontext()
    from tqdm import tqdm

    return tqdm.external_write_mode()


def track(items: Iterable[_Item], description: str, total: int) -> Iterator[_Item]:
    """Iterate over the steps of long work. Where no bar can be shown, a line says that it has begun."""
    if not _is_shown():
        log.info(f"{description}...")
    with progress_bar(description, total, "steps") as show:
        for done, item in enumerate(items, 1):
            yield item
            show(done)
