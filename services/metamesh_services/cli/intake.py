"""Files on their way in: the progress bar, the order, the refused rows and the exit status."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from io import FileIO
from pathlib import Path

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from metamesh.events.codec import FLEET_TYPES, BadEventError
from metamesh.runtime.errors import StartError
from metamesh_services.cli.files.events import Format, Item, Row, read_events, without_repeats
from metamesh_services.cli.files.ordering import oldest_first
from metamesh_services.cli.files.repeats import Repeats
from metamesh_services.cli.files.text import FileError
from metamesh_services.cli.files.traces import Traces
from metamesh_services.cli.terminal import err, say, text
from metamesh_services.gateway.rows.events import validated
from metamesh_services.gateway.rows.record import Refused

# Past this, a cause is counted and no longer listed: a wrong column would bury the report.
LISTED_PER_CAUSE = 100
ROWS_PER_REDRAW = 200
STDIN = "-"


def _files(name: str) -> list[str]:
    """A folder's files at any depth, but for hidden ones."""
    try:
        if name == STDIN:
            return [name]
        if not (path := Path(name)).is_dir():
            path.stat()
            return [name]
        found = (each for each in path.rglob("*") if each.is_file())
        return sorted(str(f) for f in found if not any(p.startswith(".") for p in f.relative_to(path).parts))
    except OSError as error:
        raise StartError(f"Cannot read {name}: {error.strerror}.") from None


class Intake:
    """One file of events is read as a stream, in its own order. Anything else is sorted by time."""

    def __init__(self, paths: Sequence[str], form: Format, sort: bool = False) -> None:
        self.name = ", ".join("standard input" if path == STDIN else path for path in paths)
        self.accepted = 0
        self._form, self._files = form, [file for path in paths for file in _files(path)]
        self._is_several = len(paths) > 1 or self._files != list(paths)
        self.is_sorted = sort or self._is_several or bool(form.columns.mapped or form.columns.agent)
        self._causes: Counter[str] = Counter()
        self._notes: set[str] = set()
        # For each reason, how many rows were left out and where the first is.
        self._left_out: dict[str, tuple[int, str]] = {}
        self._row_ids, self._event_ids = Repeats(), Repeats()

    @property
    def refused(self) -> int:
        return self._causes.total()

    @property
    def left_out(self) -> int:
        return sum(count for count, _ in self._left_out.values())

    def refuse(self, where: str, reason: str) -> None:
        self._causes[reason] += 1
        if self._causes[reason] <= LISTED_PER_CAUSE:
            say(text(f"{where}:", "red"), reason, to=err)

    def note(self, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            say(text(message, "yellow"), to=err)

    def _counted(self, items: Iterator[Item], prefix: str) -> Iterator[Row]:
        """Tell of every row that will not count."""
        for item in without_repeats(items, self._event_ids):
            where = f"{prefix}line {item.line}"
            if isinstance(item, Row):
                yield item
            elif isinstance(item, Refused):
                self.refuse(where, item.reason)
            else:
                count, first = self._left_out.get(item.reason, (0, where))
                self._left_out[item.reason] = count + 1, first

    def _file_rows(self, path: str, traces: Traces, progress: Progress) -> Iterator[Row]:
        name = "standard input" if path == STDIN else path
        try:
            file = FileIO(sys.stdin.fileno(), closefd=False) if path == STDIN else FileIO(path)
        except OSError as error:
            if not self._is_several:
                raise StartError(f"Cannot read {path}: {error.strerror}.") from None
            return self.refuse(name, str(error.strerror))
        size = Path(path).stat().st_size if path != STDIN and file.seekable() else None
        bar = progress.add_task("reading", total=size)
        with file:
            try:
                items = read_events(file, self._form, traces, self.note, Path(path).name, self._row_ids)
                for number, row in enumerate(self._counted(items, f"{name}, " * self._is_several)):
                    if number % ROWS_PER_REDRAW == 0:
                        progress.update(bar, completed=file.tell() if size and not file.closed else None)
                    yield row
            except FileError as error:
                self.refuse(name, str(error))
        return progress.remove_task(bar)

    def _trace_rows(self, traces: Traces) -> Iterator[Row]:
        is_barren = bool(traces)
        for span, fields in traces.events(self.note):
            is_barren = False
            try:
                if isinstance(fields, str):
                    raise BadEventError(fields)
                yield Row(0, *validated(fields, self._form.limits, FLEET_TYPES))
            except BadEventError as error:
                self.refuse(f"span {span.id}", str(error))
        if is_barren:
            self.refuse(self.name, "no span gave an event")

    def _read(self, progress: Progress) -> Iterator[Row]:
        traces = Traces(self._form.gateway, self._form.columns.agent)
        for path in self._files:
            yield from self._file_rows(path, traces, progress)
        if traces:
            yield from self._trace_rows(traces) if self.is_sorted else oldest_first(self._trace_rows(traces))

    def rows(self) -> Iterator[Row]:
        columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        with ExitStack() as stack:
            progress = Progress(*columns, console=err, transient=True, redirect_stdout=False)
            if err.is_terminal:
                stack.enter_context(progress)
            tally = progress.add_task("", total=None)
            for row in oldest_first(self._read(progress)) if self.is_sorted else self._read(progress):
                self.accepted += 1
                if self.accepted % ROWS_PER_REDRAW == 0:
                    progress.update(tally, description=f"{self.accepted:,} events")
                yield row
        for reason, count in self._causes.items():
            if count > LISTED_PER_CAUSE:
                say(text(f"{count - LISTED_PER_CAUSE:,} more rows:", "red"), reason, to=err)
        for reason, (count, first) in self._left_out.items():
            self.note(f"{first}{f' and {count - 1:,} more' * (count > 1)}: left out, as {reason}.")
        if not (self.accepted or self.refused or self.left_out):
            self.note(f"{self.name} holds no events.")
