"""Marks the events that come from a user, a conversation, a run or a task that the agent has just had.

Such events are not independent, and the watchdog bounds their evidence.
"""

from zlib import crc32

from msgspec import Struct

from metamesh.events import Event, Output
from metamesh.events.cause import NO_MARKS

HASH_BYTES, REMEMBERED = 4, 64
# The broadest first. With fewer different values than this a field does not tell sources apart: an agent
# that has only one user is judged by that user.
_FEWEST = {"user_id": 10, "session_id": 2, "run_id": 2, "task": 10}
# After this many events with no new value, a field has to show again that it has several.
RECOUNT_AFTER = 2000


def short_hash(text: str) -> bytes:
    return (crc32(text.encode(errors="replace")) or 1).to_bytes(HASH_BYTES)


class Sources(Struct, omit_defaults=True, gc=False):
    # For each field: the hashes of its latest different values, and how many events have only repeated them.
    latest: dict[str, bytes] = {}
    repeats: dict[str, int] = {}

    def marks(self, event: Event) -> bytes:
        """One byte for who asked and one for what was asked, each 0 if that is new. Empty if both are."""
        who, what = 0, 0
        for field in ("user_id", "session_id", "run_id"):
            mark = self._mark(field, getattr(event, field), type(event) is Output)
            who = who or mark
        if type(event) is Output:
            what = self._mark("task", event.task, True)
        return bytes((who, what)) if who or what else NO_MARKS

    def _mark(self, field: str, value: str | None, counts_absence: bool) -> int:
        latest, enough = self.latest.get(field, b""), _FEWEST[field] * HASH_BYTES
        if not value:
            # Outputs that name no user are taken to be from different ones.
            if counts_absence and len(latest) < enough:
                self.latest[field] = latest + bytes(HASH_BYTES)
            return 0
        is_repeat = (hashed := short_hash(value)) in latest
        repeats = self.repeats[field] = (self.repeats.get(field, 0) + 1) % RECOUNT_AFTER if is_repeat else 0
        others = b"" if is_repeat and not repeats else latest.replace(hashed, b"")
        self.latest[field] = (others + hashed)[-REMEMBERED * HASH_BYTES :]
        return hashed[0] % 255 + 1 if is_repeat and len(latest) >= enough else 0
