"""What runs on the vehicle: bundles, monitors, the daemon and its updates. `edge.api` is the public Python API."""

import os

# onnxruntime reads this as it is imported, and otherwise stores a device id and uploads telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "3.0.0"
