"""One try at a receiver, and what its answer means."""

import asyncio
import time
from email.utils import parsedate_to_datetime

import httpx

from metamesh.events.base import epoch
from metamesh.runtime.settings import HOUR
from metamesh_services.recovery.formats import Message, request_for
from metamesh_services.recovery.paging import Attempt
from metamesh_services.recovery.receivers import Receiver

# No answer keeps pages from a receiver for longer than this.
LONGEST_HOLD = HOUR
GONE = Attempt("status 410", is_final=True, hold=LONGEST_HOLD)
# A body that they will never take, and for Slack a webhook that was revoked or whose channel is gone.
_FINAL = {"slack": (400, 403, 404), "pagerduty": (400,)}


def retry_after(header: str, now: float) -> float:
    """The seconds to wait, from a number or a date."""
    try:
        seconds = float(header) if header.isdecimal() else epoch(parsedate_to_datetime(header)) - now
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), LONGEST_HOLD)


async def post(client: httpx.AsyncClient, receiver: Receiver, message: Message, timeout: float) -> Attempt:
    """A failure is given in words that cannot hold the URL."""
    headers, body = request_for(receiver, message, int(time.time()))
    url = receiver.url.get_secret_value().strip()
    try:
        async with (
            asyncio.timeout(timeout),
            client.stream("POST", url, content=body, headers=headers) as reply,
        ):
            status, wait = reply.status_code, reply.headers.get("retry-after", "")
    except TimeoutError:
        return Attempt("no answer in time", may_have_arrived=True)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        never_left = isinstance(error, httpx.ConnectError | httpx.InvalidURL)
        return Attempt(type(error).__name__, may_have_arrived=not never_left)
    if reply.is_success:
        return Attempt(may_have_arrived=True)
    if status == 410:
        return GONE
    is_final = status in _FINAL.get(receiver.format, ())
    return Attempt(f"status {status}", is_final=is_final, hold=retry_after(wait, time.time()))
