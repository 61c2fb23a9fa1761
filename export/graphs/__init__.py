"""Trained models as ONNX graphs, each proved against the model that it came from."""
