"""Reads a request's body, within the limit both as sent and once inflated."""

import asyncio
import zlib
from collections.abc import Callable
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request

T = TypeVar("T")

# Larger bodies are read in a thread, so that probes and the other workers keep their turn.
INLINE_BYTES = 100_000
# gzip or zlib, told apart by their own headers.
_EITHER_HEADER = 32 + zlib.MAX_WBITS
# Each member copies what follows it, so many tiny ones would take quadratic time.
MAX_GZIP_MEMBERS = 64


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


async def read_body(request: Request, limit: int) -> bytes:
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
    return bytes(body) if encoding == "identity" or not body else inflate(bytes(body), limit)
