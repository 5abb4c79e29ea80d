"""Notices an agent that is getting worse, or a run that is stuck."""
