"""Speed and memory on real servers, with default settings: `python -m benchmarks.speed`."""
