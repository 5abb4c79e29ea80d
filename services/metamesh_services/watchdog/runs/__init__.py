"""Notices a run that loops, stagnates or stalls."""
