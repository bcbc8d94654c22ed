"""Inference on a stream, one block at a time."""
