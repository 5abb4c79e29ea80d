"""Printing, in which an agent's text is only ever text."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

STATE_STYLES = {
    **dict.fromkeys(("healthy", "resolved"), "green"),
    **dict.fromkeys(("shifted", "mitigating", "open"), "yellow"),
    **dict.fromkeys(("regressed", "signal_lost", "escalated"), "red"),
    "warming_up": "dim",
}


def _console(stderr: bool) -> Console:
    # In a pipe nothing wraps, so that a name or an id can be searched for.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 100_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


out, err = _console(stderr=False), _console(stderr=True)


def text(value: object, style: str = "") -> Text:
    if isinstance(value, Text):
        return value
    return Text(_UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value)), style)


def state(name: str) -> Text:
    return text(name, STATE_STYLES.get(name, ""))


def say(*parts: object, to: Console = out) -> None:
    to.print(Text(" ").join(text(part) for part in parts if part != ""))


def heading(title: str) -> None:
    out.print()
    say(text(title, "bold"))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*(text(_cell(value)) for value in row))
    out.print(grid)


def _cell(value: object) -> object:
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, float):
        return f"{value:.2f}"
    return f"{value:,}" if isinstance(value, int) else value


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: BaseModel | bytes | dict[str, Any]) -> None:
    """One line, in UTF-8 whatever the locale."""
    if isinstance(value, BaseModel):
        value = value.model_dump_json().encode()
    elif isinstance(value, dict):
        value = json.dumps(value).encode()
    sys.stdout.buffer.write(value + b"\n")
