"""Traces as fleet events: `otlp` or `langfuse` decodes, `conventions` reads a span, `trace` decides."""
