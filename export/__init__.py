"""What leaves the workstation: ONNX graphs, model folders, bundles, fleet releases and survey maps."""

import edge  # noqa: F401  (turns onnxruntime's telemetry off before any converter imports it)
