"""Tells an agent what it knows."""
