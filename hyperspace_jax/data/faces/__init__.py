"""Readers of face benchmarks: pairs to verify, and galleries to identify from. Internal."""
