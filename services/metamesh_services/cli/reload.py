"""Gives running workers their settings again, when the file changes or on SIGHUP."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog
from prometheus_client import Counter, Gauge
from pydantic import BaseModel

from metamesh.runtime.errors import StartError
from metamesh.runtime.logs import describe
from metamesh.runtime.worker import Worker
from metamesh_services.cli.config import MeshSettings, load_settings, settings_path

log = structlog.get_logger()

# The file is read and not watched, as a watch misses a symlink that is swapped above it, and some mounts.
LOOK_EVERY = 0.5
RELOADED = (
    "recovery",
    "token",
    "gateway.tokens",
    "gateway.protect_metrics",
    "watchdog.report_again_after",
    "watchdog.report_every",
)

RELOADS = Counter("metamesh_settings_reloads_total", "Changes of the settings, taken or not.", ["result"])
REFUSED = Gauge("metamesh_settings_refused", "1 while the settings file is wrong, and an older one in force.")
for _result in ("applied", "refused"):
    RELOADS.labels(_result)


def _changed(old: BaseModel, new: BaseModel, table: str = "") -> Iterator[str]:
    """Names alone, as values may be secret."""
    for name, value in new:
        if isinstance(value, BaseModel) and isinstance(before := getattr(old, name), BaseModel):
            yield from _changed(before, value, f"{table}{name}.")
        elif value != getattr(old, name):
            yield table + name


def _is_reloaded(name: str) -> bool:
    return name in RELOADED or name.partition(".")[0] in RELOADED


def _content(path: Path | None) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path else None
    return None


class Reloader:
    def __init__(self, workers: Sequence[Worker[Any]], settings: MeshSettings) -> None:
        self._workers, self._started_with, self._latest = workers, settings, settings

    async def run(self, hung_up: asyncio.Event) -> None:
        path = settings_path()
        # It may have changed since the start read it, so the first look counts as a change.
        seen = await asyncio.to_thread(_content, path)
        is_pending, was_filled = True, False
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(hung_up.wait(), LOOK_EVERY)
            before, seen = seen, await asyncio.to_thread(_content, path)
            was_filled |= bool(before and before.strip())
            # A file must be the same at two looks, or it may be half written.
            if hung_up.is_set() or (is_pending and seen == before):
                is_asked, is_pending = hung_up.is_set(), False
                hung_up.clear()
                self._reload(is_asked, is_emptied=was_filled and not (seen or b"").strip())
            else:
                is_pending = seen != before

    def _reload(self, is_asked: bool, is_emptied: bool) -> None:
        try:
            # A failed `command > file` leaves one, and the defaults would end shadow mode and all paging.
            if is_emptied and not is_asked:
                raise StartError("The settings file is now empty or gone. If that is meant, send SIGHUP.")
            settings = load_settings()
        except Exception as error:
            reason = str(error) if isinstance(error, StartError) else describe(error, with_text=False)
            RELOADS.labels("refused").inc()
            REFUSED.set(1)
            log.error("the new settings are refused, and the old ones stay", error=reason)
            return
        REFUSED.set(0)
        if settings == self._latest and not is_asked:
            return
        for worker in self._workers:
            worker.reload(settings, getattr(settings, worker.name))
        RELOADS.labels("applied").inc()
        log.info(
            "reloaded the settings", changed=list(filter(_is_reloaded, _changed(self._latest, settings)))
        )
        self._latest = settings
        if waiting := [name for name in _changed(self._started_with, settings) if not _is_reloaded(name)]:
            log.warning("these settings have changed, and need a restart", settings=waiting)
