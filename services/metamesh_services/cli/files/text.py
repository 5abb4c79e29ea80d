"""Bytes to text: gzip, byte-order marks and line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from metamesh_services.cli.files.record import FileError

# A long line comes in pieces, so that no line is ever held whole before its size is known.
PIECE = 65_536

# How a byte that the encoding does not allow appears in the text.
UNDECODED = re.compile("[\udc80-\udcff]")

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _encoding(head: bytes) -> str:
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FileError("it is a workbook or a zip archive; save it as CSV")
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    if len(head) >= 4 and head[:4].count(0) == 2:
        return "utf-16-le" if head[0] else "utf-16-be"
    return "utf-8"


def pieces(source: IO[bytes], encoding: str | None = None) -> Iterator[str]:
    """The text in pieces that never span lines. Every kind of line end becomes a newline."""
    try:
        stream: io.BufferedReader[Any] = io.BufferedReader(source)
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))
        text = io.TextIOWrapper(stream, encoding or _encoding(stream.peek(4)), errors="surrogateescape")
        starts_line = True
        while piece := text.readline(PIECE):
            # Files that were joined end to end have a mark on later lines too.
            yield piece.removeprefix("\ufeff") if starts_line else piece
            starts_line = piece.endswith("\n")
    except LookupError:
        raise FileError(f"there is no encoding named {encoding!r}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FileError(f"the gzip data is damaged or cut short ({error})") from None
    except UnicodeError as error:
        raise FileError(f"the text cannot be decoded ({error}); name its encoding with --encoding") from None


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
