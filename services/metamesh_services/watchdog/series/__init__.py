"""One stream of values: its samples, its baseline on each model, and its episodes."""
