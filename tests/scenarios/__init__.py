"""Importing a file of scenarios registers them."""

from tests.scenarios import healthy, troubles

__all__ = ["healthy", "troubles"]
