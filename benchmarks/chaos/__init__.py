"""Faults under load, each compared with an undisturbed run: `python -m benchmarks.chaos`."""
