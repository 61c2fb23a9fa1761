import os

from hypothesis import HealthCheck, settings

import edge  # noqa: F401  (turns onnxruntime's telemetry off before any test imports it)

# Tests run side by side, and thread pools that spin would starve them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
