"""The errors that users are shown, and warnings that would otherwise come with every row."""

import functools
import logging

say_once = functools.lru_cache(maxsize=64)(logging.getLogger(__name__).warning)


class RoadwatchError(Exception):
    """A problem that the user can act on. Its message names the cause and, where there is one, the next step."""


class FormatError(RoadwatchError):
    """Bytes that cannot be read as frames."""
