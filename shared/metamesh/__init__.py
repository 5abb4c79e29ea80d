"""metamesh: a metacognition layer for fleets of LLM agents."""
