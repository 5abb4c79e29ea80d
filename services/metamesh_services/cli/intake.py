"""A file on its way in: the progress bar, the refused rows and the exit status."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from io import FileIO

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from metamesh.runtime.errors import StartError
from metamesh_services.cli.files.events import Format, Row, read_events
from metamesh_services.cli.files.record import FileError, Refused
from metamesh_services.cli.terminal import err, say, text

# Past this, a cause is counted and no longer listed: a wrong column would bury the report.
LISTED_PER_CAUSE = 100
ROWS_PER_REDRAW = 200


class Intake:
    def __init__(self, path: str, form: Format) -> None:
        self.name = "standard input" if path == "-" else path
        self.accepted = 0
        self._form = form
        self._causes: Counter[str] = Counter()
        self._notes: set[str] = set()
        try:
            self._file = FileIO(sys.stdin.fileno(), closefd=False) if path == "-" else FileIO(path)
        except OSError as error:
            raise StartError(f"Cannot read {path}: {error.strerror}.") from None

    @property
    def refused(self) -> int:
        return self._causes.total()

    def refuse(self, where: str, reason: str) -> None:
        self._causes[reason] += 1
        if self._causes[reason] <= LISTED_PER_CAUSE:
            say(text(f"{where}:", "red"), reason, to=err)

    def note(self, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            say(text(message, "yellow"), to=err)

    def rows(self) -> Iterator[Row]:
        size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else None
        columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        with ExitStack() as stack:
            stack.enter_context(self._file)
            progress = Progress(*columns, console=err, transient=True, redirect_stdout=False)
            if err.is_terminal:
                stack.enter_context(progress)
            bar = progress.add_task("reading", total=size)
            try:
                for row in read_events(self._file, self._form, self.note):
                    if isinstance(row, Refused):
                        self.refuse(f"line {row.line}", row.reason)
                        continue
                    self.accepted += 1
                    if self.accepted % ROWS_PER_REDRAW == 0:
                        done = self._file.tell() if size else None
                        progress.update(bar, completed=done, description=f"{self.accepted:,} events")
                    yield row
            except FileError as error:
                self.refuse(self.name, str(error))
        for reason, count in self._causes.items():
            if count > LISTED_PER_CAUSE:
                say(text(f"{count - LISTED_PER_CAUSE:,} more rows:", "red"), reason, to=err)
        if not self.accepted and not self.refused:
            self.note(f"{self.name} holds no events.")
