"""Progress on stderr: a bar on a terminal, and a line for each stage elsewhere."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

import rich.console
import rich.progress

_Item = TypeVar("_Item")
_console = rich.console.Console(stderr=True, markup=False)

log = logging.getLogger(__name__)


def track(items: Iterable[_Item], description: str, total: int | None = None) -> Iterator[_Item]:
    """Iterate over the steps of long work."""
    if _console.is_terminal and log.isEnabledFor(logging.INFO):
        yield from rich.progress.track(items, description, total, console=_console, transient=True)
    else:
        log.info(f"{description}...")
        yield from items
