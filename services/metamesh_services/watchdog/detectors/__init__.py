"""One change detector in each file. They see values, and know nothing of agents or of Redis."""
