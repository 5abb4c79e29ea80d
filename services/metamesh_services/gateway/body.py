"""Reads a request's body, within the limit both as sent and once inflated."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request

from metamesh.runtime.settings import Limits
from metamesh_services.gateway.errors import is_protobuf

T = TypeVar("T")

# Larger bodies are read in a thread, so that probes and the other workers keep their turn.
INLINE_BYTES = 100_000
# gzip or zlib, told apart by their own headers.
_EITHER_HEADER = 32 + zlib.MAX_WBITS
# Each member copies what follows it, so many tiny ones would take quadratic time.
MAX_GZIP_MEMBERS = 64
# Bodies larger than this take turns, so that memory does not grow with their number.
LARGE_BYTES = 2**20
# Parsed, `{},` is thirty times its size. A request may have one part for each so many bytes of the limit.
BYTES_PER_PART = 10


async def reading(body: bytes, read: Callable[[], T]) -> T:
    return read() if len(body) <= INLINE_BYTES else await asyncio.to_thread(read)


def _too_large(limit: int, when: str = "") -> HTTPException:
    return HTTPException(
        413, f"the request{when} is over the limit of {limit:,} bytes (limits.request_bytes)"
    )


def inflate(packed: bytes, limit: int) -> bytes:
    body = bytearray()
    for _ in range(MAX_GZIP_MEMBERS):
        inflater = zlib.decompressobj(_EITHER_HEADER)
        try:
            body += inflater.decompress(packed, limit + 1 - len(body))
        except zlib.error:
            raise HTTPException(400, "the body is not compressed as its Content-Encoding says") from None
        if len(body) > limit:
            raise _too_large(limit, ", once inflated,")
        if not inflater.eof:
            raise HTTPException(400, "the compressed body is cut short")
        if not (packed := inflater.unused_data):
            return bytes(body)
    raise HTTPException(413, f"the body has more than the limit of {MAX_GZIP_MEMBERS} gzip members")


def most_parts(limit: int) -> int:
    return max(limit, Limits().request_bytes) // BYTES_PER_PART


def too_many_parts(limit: int) -> HTTPException:
    return HTTPException(
        413,
        f"the request has more values than {limit:,} bytes (limits.request_bytes) allow; split it up",
    )


def _json_parts(body: bytes) -> int:
    return 3 * (body.count(b"{") + body.count(b"[")) + body.count(b",")


@asynccontextmanager
async def read_body(request: Request, limit: int, turn: asyncio.Lock) -> AsyncIterator[bytes]:
    """A large body holds `turn` for as long as it is in use."""
    sent, is_packed = await _as_sent(request, limit)
    small = None if is_packed or len(sent) > LARGE_BYTES else sent
    if is_packed:
        with suppress(HTTPException):
            small = inflate(sent, min(limit, LARGE_BYTES))
    if small is not None:
        yield small
        return
    async with turn:
        body = await asyncio.to_thread(inflate, sent, limit) if is_packed else sent
        if not is_protobuf(request) and _json_parts(body) > most_parts(limit):
            raise too_many_parts(limit)
        yield body


async def _as_sent(request: Request, limit: int) -> tuple[bytes, bool]:
    """The body, and whether it is compressed."""
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise HTTPException(415, f"Content-Encoding {encoding[:40]!r} is not supported; use gzip")
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _too_large(limit)
    return bytes(body), encoding != "identity" and bool(body)
