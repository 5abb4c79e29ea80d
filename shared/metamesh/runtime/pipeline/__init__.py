"""One owner and one order for each agent: read a stream, decide in memory, and checkpoint to Redis."""
