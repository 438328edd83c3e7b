"""Writing networks, ensembles and estimators as ONNX files."""
