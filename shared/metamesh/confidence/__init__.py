"""Protocols that turn an output into a confidence, and what is built on them."""
