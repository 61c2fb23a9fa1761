"""Why a check ended without its release. Each kind is an outcome that the fleet's status tells apart."""

from firmware_bridge.errors import RoadwatchError


class FetchError(RoadwatchError):
    """The repository was out of reach, or a download broke."""


class AbsentError(FetchError):
    """The repository has no such file, so asking again is of no use."""


class StalledError(FetchError):
    """Too little arrived for too long."""


class WrongBytesError(RoadwatchError):
    """What arrived is not what was signed."""


class NotNowError(RoadwatchError):
    """Expired metadata or a wrong clock. The update waits for it to be mended."""
