"""Rows as checked events. Files and HTTP both read through here, so a line means the same either way."""
