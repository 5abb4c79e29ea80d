"""What every command uses: the common options, its settings, and the event loop."""

from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from metamesh_services.cli.config import MeshSettings

T = TypeVar("T")
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
Agent = Annotated[str, typer.Argument(metavar="AGENT")]
Incident = Annotated[str, typer.Argument(metavar="INCIDENT")]
Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]


def _writable(path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {path.parent}")
    return path


Html = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        dir_okay=False,
        writable=True,
        callback=_writable,
        help="Write the report as one HTML file, with charts.",
    ),
]


def configured(path: Path | None = None, quiet: bool = True) -> "MeshSettings":
    from metamesh.runtime.logs import configure_logs
    from metamesh_services.cli.config import load_settings

    settings = load_settings(path)
    configure_logs("error" if quiet and settings.log_level != "debug" else settings.log_level)
    return settings


def complete(work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    return uvloop.run(work)


def report_days(since: str) -> int:
    from metamesh_services.gateway.report.figures import days_in

    try:
        return days_in(since)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--since") from None


def duration(text: str, option: str) -> float:
    from metamesh.runtime.settings import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
