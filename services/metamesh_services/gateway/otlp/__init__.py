"""Traces in the OpenTelemetry GenAI and OpenInference conventions, as fleet events."""
