"""Sizes up a protobuf request without parsing it: two bytes can stand for an object of hundreds."""

import re
from functools import cache

from google.protobuf.descriptor import Descriptor

_VARINT, _LENGTH = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_RECORDS = ("Span", "LogRecord")
_CONTINUED = re.compile(rb"[\x80-\xff]{0,9}").match

# By its tag, each field that is a message: whether it is a record, and its own such fields.
Layout = dict[int, tuple[bool, "Layout"]]


@cache
def _layout(root: Descriptor) -> Layout:
    """Plain dicts, as asking a descriptor about each of millions of fields takes seconds."""
    known: dict[str, Layout] = {}

    def visit(message: Descriptor) -> Layout:
        if message.full_name not in known:
            layout = known[message.full_name] = {}
            for field in message.fields:
                if inner := field.message_type:
                    layout[field.number << 3 | _LENGTH] = inner.name in _RECORDS, visit(inner)
        return known[message.full_name]

    return visit(root)


def _varint(body: bytes, at: int) -> tuple[int, int]:
    """One of two bytes or more."""
    value, shift = body[at] & 127, 7
    while (byte := body[at := at + 1]) > 127 and shift < 63:
        value |= (byte & 127) << shift
        shift += 7
    return value | byte << shift, at + 1


def measure(body: bytes, root: Descriptor, most_records: int, most_parts: int) -> tuple[int, int]:
    """Its spans or log records, and its parts, counted until one passes its limit.

    A message is two parts, and any other field one. What is malformed is left for the parser to refuse.
    """
    records = parts = at = 0
    end, layout = len(body), _layout(root)
    around: list[tuple[int, Layout]] = []
    try:
        while records <= most_records and parts <= most_parts:
            # Going on from a message's stated end, so that nonsense within it hides nothing after it.
            while at >= end:
                at, (end, layout) = end, around.pop()
            if (tag := body[at]) < 128:
                at += 1
            else:
                tag, at = _varint(body, at)
            parts += 1
            if (wire_type := tag & 7) == _VARINT:
                at = at + 1 if body[at] < 128 else _CONTINUED(body, at).end() + 1  # type: ignore[union-attr]
                continue
            if wire_type != _LENGTH:
                at += _FIXED_WIDTHS.get(wire_type, 0)
                continue
            if (length := body[at]) < 128:
                at += 1
            else:
                length, at = _varint(body, at)
            if tag not in layout:
                at += length
                continue
            is_record, inner = layout[tag]
            parts += 1
            records += is_record
            if length:
                around.append((end, layout))
                end, layout = min(at + length, end), inner
    except IndexError:
        # The end of the body.
        pass
    return records, parts
