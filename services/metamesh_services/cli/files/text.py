"""Bytes to text: gzip, the encoding and line ends."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

# A long line comes in pieces, so that no line is ever held whole before its size is known.
PIECE = 65_536
HEAD = 65_536


class FileError(Exception):
    """The rest of the file cannot be read."""


@contextmanager
def opened(source: IO[bytes]) -> Iterator["io.BufferedReader[Any]"]:
    """The file's bytes, inflated if need be, with its first ones open to a peek."""
    try:
        stream: io.BufferedReader[Any] = io.BufferedReader(source, HEAD)
        if stream.peek().startswith(b"\x1f\x8b"):
            stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), HEAD)
        if stream.peek().startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
            raise FileError("it is a workbook, a zip archive or Parquet; unpack it or save it as CSV")
        yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FileError(f"the gzip data is damaged or cut short ({error})") from None
    except UnicodeError as error:
        raise FileError(f"the text cannot be decoded ({error}); name its encoding with --encoding") from None


def pieces(stream: "io.BufferedReader[Any]", encoding: str | None) -> Iterator[str]:
    """The text in pieces that never span lines. Every kind of line end becomes a newline."""
    try:
        text = io.TextIOWrapper(stream, encoding or json.detect_encoding(stream.peek()), "surrogateescape")
    except LookupError:
        raise FileError(f"there is no encoding named {encoding!r}") from None
    starts_line = True
    while piece := text.readline(PIECE):
        # Files that were joined end to end have a mark on later lines too.
        yield piece.removeprefix("\ufeff") if starts_line else piece
        starts_line = piece.endswith("\n")


def lines(text: Iterable[str], limit: int) -> Iterator[str | None]:
    """Whole lines, with None for one longer than `limit`."""
    held: list[str] = []
    size = 0
    for piece in text:
        size += len(piece)
        if size <= limit:
            held.append(piece)
        if piece.endswith("\n"):
            yield "".join(held) if size <= limit else None
            held, size = [], 0
    if size:
        yield "".join(held) if size <= limit else None
