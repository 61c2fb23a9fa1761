"""Keeping training to the processors that `--jobs` allows, with the same model however many those are."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController, threadpool_limits

from edge.system.jobs import jobs


def limit_openmp(libraries: ThreadpoolController | None = None) -> None:
    """scikit-learn and the boosters would use every processor. The limit holds only in the calling thread."""
    for library in (libraries or ThreadpoolController()).select(user_api="openmp").lib_controllers:
        library.set_num_threads(min(library.num_threads, jobs()))


def thread_pool() -> ThreadPool:
    """Unlike an executor, a pool lets Ctrl-C end a long search at once."""
    return ThreadPool(jobs(), limit_openmp, [ThreadpoolController()])


@contextmanager
def repeatable_fit() -> Iterator[None]:
    """Fit on one thread, as several would add in another order each time. A rough fit is enough, so none warns."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield
