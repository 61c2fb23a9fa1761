"""How many processors a command may keep busy. `--jobs` sets it, once, for the whole process."""

import os

_limit: int | None = 1
"""A program that calls our API gets no workers, since it may not be ready to have its process copied."""


def limit_jobs(most: int | None) -> None:
    """With None, every processor is used."""
    global _limit
    _limit = most


def jobs() -> int:
    return _limit or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
