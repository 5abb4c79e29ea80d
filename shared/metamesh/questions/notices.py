"""How recovery hears of a change in an incident's health, without asking again and again.

Recovery says what it last heard, and the watchdog sends one notice when that is no longer so. A notice
only brings a check forward, and each check renews the request, so either message can come twice or late.
"""

from typing import Literal

from metamesh.events.base import Event
from metamesh.questions.watchdog import HealthRequest

# The name of the queue that each of the two workers reads these from.
NOTICES = "notices"


class NoticeRequest(Event):
    """Times are seconds since 1970."""

    type: Literal["notice_request"] = "notice_request"
    about: HealthRequest
    # Comes back in the notice.
    timer: str
    # What recovery believes, as of `since`. With None, the notice comes at once.
    status: str | None
    since: float
    # It also comes when the count of events reaches this.
    events: int | None = None
    # So that a status that flaps cannot keep both workers busy.
    not_before: float
    # Recovery checks then anyway, so the request lapses.
    until: float


class Notice(Event):
    type: Literal["notice"] = "notice"
    timer: str
    due: float
