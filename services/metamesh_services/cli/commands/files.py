"""The commands that read files of events."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metamesh_services.cli.commands.invocation import Html, Json, complete, configured, report_days

if TYPE_CHECKING:
    from metamesh_services.cli.config import MeshSettings
    from metamesh_services.cli.files.events import Format

app = typer.Typer(rich_markup_mode=None)

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILE...",
        help="Files or folders of events, OTLP, other tools' exports or tables; - is standard input.",
    ),
]
Maps = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="FIELD=COLUMN", help="Which column holds a field, as in output=answer."),
]
Wheres = Annotated[
    list[str] | None, typer.Option("--where", metavar="COLUMN=VALUE", help="Read only these rows.")
]
AgentOfAll = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="The agent of every event.")]
Sort = Annotated[bool, typer.Option("--sort", help="Sort a file of events by time first.")]
Encoding = Annotated[
    str | None, typer.Option(help="The file's encoding, such as cp1252, if not UTF-8 or UTF-16.")
]
DayFirst = Annotated[bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2026.")]


def _format(
    settings: "MeshSettings",
    encoding: str | None,
    day_first: bool | None,
    maps: list[str] | None,
    wheres: list[str] | None,
    agent: str | None,
) -> "Format":
    from metamesh_services.cli.files.columns import Columns
    from metamesh_services.cli.files.events import Format

    columns = Columns.from_options(maps or (), wheres or (), agent)
    return Format(encoding, day_first, settings.limits, columns, settings.gateway)


@app.command()
def replay(
    files: Files,
    as_json: Annotated[bool, typer.Option("--json", help="Print every emitted event, one a line.")] = False,
    html: Html = None,
    since: Annotated[
        str | None,
        typer.Option(help="With --html, only the logs' last days, such as 7d, against those before."),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A settings file, instead of METAMESH_CONFIG.")] = None,
    encoding: Encoding = None,
    day_first: DayFirst = None,
    maps: Maps = None,
    wheres: Wheres = None,
    agent: AgentOfAll = None,
    sort: Sort = False,
) -> None:
    """Run files of events or traces through the real workers, and report."""
    from metamesh_services.cli.intake import Intake
    from metamesh_services.cli.replay import replay

    if since and not html:
        raise typer.BadParameter("it sets the period of the --html report", param_hint="--since")
    settings, days = configured(config), report_days(since) if since else None
    intake = Intake(files or ["-"], _format(settings, encoding, day_first, maps, wheres, agent), sort)
    complete(replay(intake, settings, as_json, html, days))
    raise typer.Exit(1 if intake.refused else 0)


@app.command()
def publish(
    files: Files = None,
    as_json: Json = False,
    encoding: Encoding = None,
    day_first: DayFirst = None,
    maps: Maps = None,
    wheres: Wheres = None,
    agent: AgentOfAll = None,
    sort: Sort = False,
) -> None:
    """Publish files of events or traces to a running mesh."""
    from metamesh_services.cli.intake import Intake
    from metamesh_services.cli.publish import publish

    settings = configured()
    intake = Intake(files or ["-"], _format(settings, encoding, day_first, maps, wheres, agent), sort)
    complete(publish(intake, settings, as_json))
    raise typer.Exit(1 if intake.refused else 0)
