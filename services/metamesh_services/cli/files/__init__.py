"""Reads files of events as people save them, as a stream."""
