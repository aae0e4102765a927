"""The guarded step as one ONNX graph."""
