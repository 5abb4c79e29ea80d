"""Hooks for agent frameworks, one module for each."""
