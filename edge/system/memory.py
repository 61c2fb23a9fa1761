"""This process's memory, as the kernel counts it."""

import ctypes
import re
import sys
from contextlib import suppress
from pathlib import Path


def _status_mib(field: str) -> float:
    (kib,) = re.findall(rf"^{field}:\s*(\d+) kB", Path("/proc/self/status").read_text(), re.MULTILINE)
    return int(kib) / 1024


def resident_mib() -> float:
    return _status_mib("VmRSS")


def peak_resident_mib() -> float:
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 2**20
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return _status_mib("VmHWM")  # Unlike getrusage, this does not start from the parent's peak.


def return_freed_pages() -> None:
    """Give freed memory back to the system. glibc would keep it, and loading a graph frees a great deal."""
    ctypes.CDLL(None).malloc_trim(0)


def cap_growth(more_mib: float) -> None:
    """On Linux, make allocations fail once they pass this much more, so that the kernel has no cause to kill."""
    with suppress(ImportError, FileNotFoundError):
        import resource

        limit_bytes = int((_status_mib("VmData") + more_mib) * 2**20)
        resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, limit_bytes))
