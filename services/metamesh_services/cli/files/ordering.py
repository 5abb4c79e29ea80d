"""Sorts rows by time, on disk, so that a week of them need not fit in memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing

from metamesh.events.base import epoch
from metamesh.events.codec import EVENT_TYPES
from metamesh_services.cli.files.events import Row


def oldest_first(rows: Iterable[Row]) -> Iterator[Row]:
    """A row with no time stays after the row before it."""
    # An empty name makes a private temporary file.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE rows (time REAL, line INTEGER, type TEXT, body BLOB)")
        time = 0.0
        for line, event, body in rows:
            time = epoch(event.timestamp) if event.timestamp else time
            database.execute("INSERT INTO rows VALUES (?, ?, ?, ?)", (time, line, event.type, body))
        for line, name, body in database.execute("SELECT line, type, body FROM rows ORDER BY time, rowid"):
            yield Row(line, EVENT_TYPES[name].model_validate_json(body), body)
