"""The memory budget, and the share of it that one bundle may use."""

import math

from edge.bundle.manifest import BundleError

DEFAULT_BUDGET_MIB = 96
IDLE_DAEMON_MIB = 78
"""The daemon takes this much with its journal, uplink and onnxruntime running, before it loads any model."""


def bundle_allowance_mib(budget_mib: float) -> float:
    """A bundle may take half of what the idle daemon leaves, since an update holds two bundles at once."""
    return max(budget_mib - IDLE_DAEMON_MIB, 0) / 2


def smallest_budget_mib(bundle_mib: float) -> int:
    return math.ceil(IDLE_DAEMON_MIB + 2 * bundle_mib)


def check_fits(bundle_mib: float, budget_mib: float) -> None:
    """Raises BundleError, worded as the end of a sentence about the bundle."""
    allowance_mib = bundle_allowance_mib(budget_mib)
    if bundle_mib > allowance_mib:
        raise BundleError(
            f"it needs {bundle_mib:.1f} MiB of memory, and a budget of {budget_mib:g} MiB leaves a bundle "
            f"{allowance_mib:.1f}; use smaller models, or a memory budget of "
            f"{smallest_budget_mib(bundle_mib)} MiB"
        )
