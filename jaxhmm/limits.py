"""Limits that can be set."""

result_bytes: int = 8 << 30
"""A concrete call whose result alone would be larger is refused at once."""
