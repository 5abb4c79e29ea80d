"""Sizes up a protobuf request without parsing it: two bytes can stand for an object of hundreds."""

from google.protobuf.descriptor import Descriptor

_VARINT, _LENGTH = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_RECORDS = ("Span", "LogRecord")


def _varint(body: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (body[at] & 127) << shift
        at += 1
        if body[at - 1] < 128:
            break
    return value, at


def measure(body: bytes, root: Descriptor, most_records: int, most_parts: int) -> tuple[int, int]:
    """Its spans or log records, and its parts, counted until one passes its limit.

    A message is two parts, and any other field one. What is malformed is left for the parser to refuse.
    """
    records = parts = at = 0
    within = [(len(body), root.fields_by_number)]
    try:
        while records <= most_records and parts <= most_parts:
            # Going on from a message's stated end, so that nonsense within it hides nothing after it.
            while at >= within[-1][0]:
                at = within.pop()[0]
            tag, at = (body[at], at + 1) if body[at] < 128 else _varint(body, at)
            parts += 1
            if (wire_type := tag & 7) not in (_VARINT, _LENGTH):
                at += _FIXED_WIDTHS.get(wire_type, 0)
                continue
            number, at = (body[at], at + 1) if body[at] < 128 else _varint(body, at)
            if wire_type == _VARINT:
                continue
            if (field := within[-1][1].get(tag >> 3)) and (message := field.message_type):
                parts += 1
                records += message.name in _RECORDS
                if number:
                    within.append((min(at + number, within[-1][0]), message.fields_by_number))
            else:
                at += number
    except IndexError:
        # The end of the body.
        pass
    return records, parts
