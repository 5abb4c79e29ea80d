"""Slows an address that keeps offering wrong tokens.

It never refuses a right one, since behind a proxy a guesser and the whole fleet share an address.
"""

import asyncio
import ipaddress
import time
from dataclasses import dataclass, field

import structlog
from prometheus_client import Counter
from starlette.exceptions import HTTPException
from starlette.requests import Request

from metamesh_services.gateway.grants import Grant

log = structlog.get_logger()

FREE_GUESSES, WINDOW, DELAY = 10, 60, 0.25
# Further addresses within a window count as one.
MAX_ADDRESSES = 10_000
_OTHERS = "others"

WRONG = Counter("metamesh_gateway_wrong_tokens_total", "Requests with a wrong token or login.")


@dataclass(slots=True)
class _Source:
    wrong: int = 0
    # The names of the right tokens that it has shown since.
    shown: set[str | None] = field(default_factory=set)


def _source_of(host: str) -> str:
    try:
        address = ipaddress.ip_address(host.partition("%")[0])
    except ValueError:
        return _OTHERS
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    # One machine has a whole /64 to choose from.
    return str(address.ipv4_mapped or ipaddress.ip_network((address, 64), strict=False))


class Throttle:
    def __init__(self) -> None:
        self.sources: dict[str, _Source] = {}
        self._since = 0.0

    def note(self, host: str, grant: Grant | None, now: float) -> bool:
        """Return whether the answer must wait. So must a right token's first, or haste would give it away."""
        if now - self._since >= WINDOW:
            self.sources, self._since = {}, now
        if grant and not self.sources:
            return False
        key = _source_of(host)
        if key not in self.sources and len(self.sources) >= MAX_ADDRESSES:
            key = _OTHERS
        if grant is None:
            source = self.sources.setdefault(key, _Source())
            source.wrong += 1
            if source.wrong == FREE_GUESSES + 1:
                log.warning("throttling wrong tokens", address=key)
            return source.wrong > FREE_GUESSES
        if not (known := self.sources.get(key)) or grant.name in known.shown:
            return False
        known.shown.add(grant.name)
        return known.wrong >= FREE_GUESSES

    async def admit(self, request: Request, grant: Grant | None) -> Grant:
        """`grant` is that of the token which the request offered, or None if that was wrong."""
        if is_slowed := self.note(request.client.host if request.client else "", grant, time.monotonic()):
            await asyncio.sleep(DELAY)
        if grant:
            return grant
        WRONG.inc()
        if is_slowed:
            message = "the token is wrong, as were too many from this address"
            raise HTTPException(429, message, {"Retry-After": str(WINDOW)})
        raise HTTPException(401, "the token is wrong")
