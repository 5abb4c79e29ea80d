"""Grades outputs, and publishes the grades as outcomes."""
