"""Answers that report an action which no step performed."""
