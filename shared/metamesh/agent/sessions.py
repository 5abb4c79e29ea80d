"""Which conversation a piece of work belongs to, and who it is with."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Session(NamedTuple):
    session_id: str | None = None
    user_id: str | None = None

    @classmethod
    def of(cls, session_id: object, user_id: object) -> "Session":
        """Programs keep ids as numbers and UUIDs too."""
        return cls(*(None if each is None else str(each) or None for each in (session_id, user_id)))

    def over(self, other: "Session") -> "Session":
        """This one, with what it lacks taken from `other`."""
        return Session(self.session_id or other.session_id, self.user_id or other.user_id)


NO_SESSION = Session()

_current: ContextVar[Session] = ContextVar("metamesh_session", default=NO_SESSION)

current_session = _current.get


@contextmanager
def in_session(session_id: object = None, *, user_id: object = None) -> Iterator[None]:
    """Put these ids on the events that the block publishes, and on the runs that it starts."""
    token = _current.set(Session.of(session_id, user_id).over(_current.get()))
    try:
        yield
    finally:
        _current.reset(token)
