"""Plain faults of an output, recognised with no model."""
