"""One user, conversation, run or repeated task gives only so much evidence about the whole agent.

The scorer marks each event that repeats one of those. Of the values that show a change, only the first few
with each mark count.
"""

from collections import Counter

MARK_BYTES = 2
# With its first event, which has no mark, a source has one failure fewer than any alarm takes.
FROM_ONE_SOURCE = 2
# A sample for a question takes that many again from a source after this many other events.
SAMPLED_AMONG = 128


def appended(earlier: bytes, marks: bytes, kept: int) -> bytes:
    """The marks of the newest `kept` values. Unmarked ones at the front are left out, to save room."""
    return (earlier + marks.rjust(MARK_BYTES, b"\0"))[-kept * MARK_BYTES :].lstrip(b"\0")


def of_people(marks: bytes) -> bytes:
    """Without the mark of a repeated task."""
    return marks[:1] + b"\0" if any(marks[:1]) else b""


def of_newest(marks: bytes, length: int) -> list[bytes]:
    packed = marks[-length * MARK_BYTES :].rjust(length * MARK_BYTES, b"\0")
    return [packed[at : at + MARK_BYTES] for at in range(0, len(packed), MARK_BYTES)]


def within_bound(marks: list[bytes]) -> list[int]:
    """The places of the values that count."""
    taken, places = Counter[tuple[int, int]](), []
    for place, each in enumerate(marks):
        sources = [source for source in enumerate(each) if source[1]]
        if all(taken[source] < FROM_ONE_SOURCE for source in sources):
            taken.update(sources)
            places.append(place)
    return places


def sampled(earlier: bytes, marks: bytes) -> tuple[bool, bytes]:
    """Whether a sample has room for an event with these marks, and what is then to be passed as `earlier`."""
    if not (earlier or marks):
        return True, b""
    # Counted from the end, as the front may have lost a byte.
    counts = (
        earlier[place - MARK_BYTES :: -MARK_BYTES].count(mark) for place, mark in enumerate(marks) if mark
    )
    has_room = all(count < FROM_ONE_SOURCE for count in counts)
    return has_room, appended(earlier, marks * has_room, SAMPLED_AMONG)
