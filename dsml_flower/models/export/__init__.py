"""Writing a model for other programs: ONNX and scikit-learn."""
