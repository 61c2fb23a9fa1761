"""What this computer can do. The gateway needs Linux, and a workstation may run Windows or macOS."""

import sys


def is_linux() -> bool:
    """Whether Linux's own calls for ports and locks are there."""
    try:
        import fcntl  # noqa: F401
        import termios  # noqa: F401
    except ImportError:
        return False
    return sys.platform == "linux"
