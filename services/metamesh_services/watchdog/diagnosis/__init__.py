"""Where a change is and what came with it: segments, traffic, models and releases."""
