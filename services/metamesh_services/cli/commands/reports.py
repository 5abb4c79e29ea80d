"""The commands that only look."""

import sys
import time
from datetime import datetime
from typing import Annotated

import typer

from metamesh_services.cli.commands.invocation import (
    Agent,
    Html,
    Json,
    Limit,
    complete,
    configured,
    duration,
    report_days,
)

app = typer.Typer(rich_markup_mode=None)

OneAgent = Annotated[str | None, typer.Option("--agent", help="Only this agent.")]


@app.command()
def tail(
    types: Annotated[
        list[str] | None, typer.Argument(metavar="[TYPE]...", help="Only these event types.")
    ] = None,
    agent: OneAgent = None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with the oldest stored event.")
    ] = False,
    follow: Annotated[bool, typer.Option(help="Wait for new events.")] = True,
    as_json: Json = False,
) -> None:
    """Print events as they happen."""
    from metamesh_services.cli.tail import tail

    complete(tail(configured(), types or [], agent, from_start or not follow, follow, as_json))


@app.command()
def status(agent: OneAgent = None, as_json: Json = False) -> None:
    """Show the workers, the agents, and what is wrong."""
    from metamesh_services.cli.status import show_status

    complete(show_status(configured(), agent, as_json))


@app.command()
def compare(
    agent: Agent,
    by: Annotated[str, typer.Option(help="agent_version, or the name of a label.")] = "agent_version",
    baseline: Annotated[str | None, typer.Option(help="By default, the one beside the candidate.")] = None,
    candidate: Annotated[str | None, typer.Option(help="By default, the newest.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Block until there is a verdict.")] = False,
    timeout: Annotated[str, typer.Option(help="How long --wait waits, such as 30m or 2h.")] = "1h",
    as_json: Json = False,
) -> None:
    """Compare two versions of an agent.

    Exits with 0 if the newer is no worse, 1 if it is worse, and 3 if that is not known: it is too soon, or
    the newer behaves differently and nothing measures its quality.
    """
    from metamesh.questions.watchdog import CompareRequest
    from metamesh_services.cli.compare import compare

    request = CompareRequest(agent_name=agent, by=by, baseline=baseline, candidate=candidate)
    seconds = duration(timeout, "--timeout") if wait else 0
    raise typer.Exit(complete(compare(configured(), request, seconds, as_json)))


@app.command()
def report(
    agent: Annotated[
        str | None, typer.Argument(metavar="[AGENT]", help="By default, the whole fleet.")
    ] = None,
    since: Annotated[str, typer.Option(help="How many whole UTC days to cover, from 1d to 90d.")] = "7d",
    until: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The last day. By default, today.")
    ] = None,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Report a period's volume, quality, cost, releases, incidents and issues, as Markdown."""
    from metamesh_services.cli.report import show_report
    from metamesh_services.gateway.report.figures import period_until

    period = period_until(until.date() if until else None, report_days(since), time.time())
    raise typer.Exit(complete(show_report(configured(), period, agent, as_json, html)))


@app.command()
def assess(
    text: Annotated[str, typer.Argument(help="The task; - is standard input.")], as_json: Json = False
) -> None:
    """Say how a task should be approached, and why."""
    from metamesh_services.cli.assess import show_verdict

    settings = configured()
    if text == "-":
        text = sys.stdin.buffer.read(settings.limits.event_bytes + 4).decode("utf-8-sig", errors="replace")
    complete(show_verdict(text, settings, as_json))


@app.command()
def incidents(
    incident: Annotated[str | None, typer.Argument(help="Only this incident.")] = None,
    agent: OneAgent = None,
    unresolved: Annotated[bool, typer.Option("--unresolved", help="Leave out the resolved ones.")] = False,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """List incidents, each with its trail from evidence to result."""
    from metamesh.questions.recovery import IncidentsRequest
    from metamesh_services.cli.incidents import list_incidents

    request = IncidentsRequest(incident_id=incident, agent_name=agent, unresolved=unresolved)
    complete(list_incidents(configured(), request, limit, as_json))
