"""Inference with a trained model: clips, segment tables, streams and ONNX export."""
