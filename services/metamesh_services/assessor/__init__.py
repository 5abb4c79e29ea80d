"""Decides how a task should be approached, before work starts."""
