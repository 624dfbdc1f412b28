"""Reductions over ragged sets: segments that offsets cut, and groups that ids name."""
