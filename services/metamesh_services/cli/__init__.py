"""The `metamesh` command: the only place that wires services together."""
