"""The errors that users are shown."""


class RoadwatchError(Exception):
    """A problem that the user can act on. Its message names the cause and, where there is one, the next step."""


class FormatError(RoadwatchError):
    """Bytes that cannot be read as frames."""
