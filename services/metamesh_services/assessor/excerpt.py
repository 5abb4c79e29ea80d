"""Bounds the work for a task: a long one is read at its ends, and where its middle speaks of destroying."""

from itertools import islice

from metamesh.scanning import lowered, places

END, MIDDLE = 6000, 2000
_ALARMING = "rm -|delete|drop |truncate|wipe|destroy|purge|erase|overwrite|--force|--hard|remove"
_AROUND, _EACH = 100, 3


def excerpt(text: str) -> str:
    if len(text) <= 2 * END + MIDDLE:
        return text
    middle = text[END:-END]
    lower = lowered(middle)
    lines: dict[str, None] = {}
    for at in (at for word in _ALARMING.split("|") for at in islice(places(lower, word), _EACH)):
        before = middle[max(0, at - _AROUND) : at].rpartition("\n")[2]
        lines[before + middle[at : at + _AROUND].partition("\n")[0]] = None
    # What is left out may close the fence that the start opened, or open one.
    fence = "```\n" * (middle.count("```") % 2)
    kept = "\n".join(lines)[:MIDDLE]
    return f"{text[:END]}\n{kept}\n{fence}{text[-END:]}"
