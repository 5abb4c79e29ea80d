"""The one worker loop: bus, Redis, settings, logs and metrics."""
