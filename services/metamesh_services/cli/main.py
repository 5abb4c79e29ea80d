"""The command line. Each command imports what it needs, so that `--help` is quick."""

import io
import signal
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from metamesh_services.cli.config import MeshSettings
    from metamesh_services.cli.files.events import Format

T = TypeVar("T")

app = typer.Typer(
    help="A metacognition layer for fleets of LLM agents. Settings come from METAMESH_CONFIG and METAMESH_*.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
deadletters = typer.Typer(rich_markup_mode=None)
app.add_typer(deadletters, name="deadletters")

Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
Agent = Annotated[str, typer.Argument(metavar="AGENT")]
OneAgent = Annotated[str | None, typer.Option("--agent", help="Only this agent.")]
KeepSwitch = Annotated[bool, typer.Option("--keep-switch", help="Leave agents on their fallback model.")]
Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]
Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILE...",
        help="Files or folders of events, OTLP, Langfuse exports or other tables; - is standard input.",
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
Encoding = Annotated[str | None, typer.Option(help="The file's encoding, if not UTF-8 or UTF-16.")]
DayFirst = Annotated[bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2026.")]


def _settings(path: Path | None = None, quiet: bool = True) -> "MeshSettings":
    from metamesh.runtime.logs import configure_logs
    from metamesh_services.cli.config import load_settings

    settings = load_settings(path)
    configure_logs("error" if quiet and settings.log_level != "debug" else settings.log_level)
    return settings


def _starting(**about: Any) -> "MeshSettings":
    """Says so first, as on a busy machine the workers' imports take long enough to look like a hang."""
    import structlog

    settings = _settings(quiet=False)
    structlog.get_logger().info("starting", **about)
    return settings


def _run(work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    return uvloop.run(work)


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
def setup() -> None:
    """Find nats-server and redis-server, and install what is missing."""
    from metamesh_services.cli import programs

    for program, path in programs.setup().items():
        print(f"{program}: {path}")


@app.command()
def up() -> None:
    """Run every worker, on private servers unless their URLs are set."""
    settings = _starting()
    from metamesh_services.cli.up import up

    _run(up(settings))


@app.command()
def run(names: Annotated[list[str], typer.Argument(metavar="NAME...")]) -> None:
    """Run just these workers.

    The names are scorer, assessor, critic, watchdog, recovery, selfmodel and gateway.
    """
    settings = _starting(workers=names)
    from metamesh_services.cli.up import run

    _run(run(names, settings))


@app.command()
def demo(once: Annotated[bool, typer.Option("--once", help="Exit when the story is told.")] = False) -> None:
    """Run a mesh with a simulated fleet, in which one agent degrades."""
    from metamesh_services.cli.demo.story import demo

    _run(demo(_settings(), once))


@app.command()
def replay(
    files: Files,
    as_json: Annotated[bool, typer.Option("--json", help="Print every emitted event, one a line.")] = False,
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

    settings = _settings(config)
    intake = Intake(files or ["-"], _format(settings, encoding, day_first, maps, wheres, agent), sort)
    _run(replay(intake, settings, as_json))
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

    settings = _settings()
    intake = Intake(files or ["-"], _format(settings, encoding, day_first, maps, wheres, agent), sort)
    _run(publish(intake, settings, as_json))
    raise typer.Exit(1 if intake.refused else 0)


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

    _run(tail(_settings(), types or [], agent, from_start or not follow, follow, as_json))


@app.command()
def status(agent: OneAgent = None, as_json: Json = False) -> None:
    """Show the workers, the agents, and what is wrong."""
    from metamesh_services.cli.status import show_status

    _run(show_status(_settings(), agent, as_json))


@app.command()
def compare(
    agent: Agent,
    by: Annotated[str, typer.Option(help="agent_version, or the name of a label.")] = "agent_version",
    baseline: Annotated[str | None, typer.Option(help="By default, the one beside the candidate.")] = None,
    candidate: Annotated[str | None, typer.Option(help="By default, the newest.")] = None,
    as_json: Json = False,
) -> None:
    """Compare two versions of an agent. Exits with 1 if the newer is worse, and 3 if it is too soon."""
    from metamesh.questions.watchdog import CompareRequest
    from metamesh_services.cli.compare import compare

    request = CompareRequest(agent_name=agent, by=by, baseline=baseline, candidate=candidate)
    raise typer.Exit(_run(compare(_settings(), request, as_json)))


@app.command()
def assess(
    text: Annotated[str, typer.Argument(help="The task; - is standard input.")], as_json: Json = False
) -> None:
    """Say how a task should be approached, and why."""
    from metamesh_services.cli.assess import show_verdict

    settings = _settings()
    if text == "-":
        text = sys.stdin.buffer.read(settings.limits.event_bytes + 4).decode("utf-8-sig", errors="replace")
    _run(show_verdict(text, settings, as_json))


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
    _run(list_incidents(_settings(), request, limit, as_json))


@deadletters.callback(invoke_without_command=True)
def deadletters_alone(context: typer.Context, limit: Limit = 100, as_json: Json = False) -> None:
    """List, show and requeue the messages that a worker could not take."""
    if context.invoked_subcommand is None:
        deadletters_list(limit, as_json)


@deadletters.command("list")
def deadletters_list(limit: Limit = 100, as_json: Json = False) -> None:
    """List the newest dead letters."""
    from metamesh_services.cli.deadletters import list_letters

    _run(list_letters(_settings(), limit, as_json))


@deadletters.command("show")
def deadletters_show(letter: Annotated[str, typer.Argument(metavar="ID")], as_json: Json = False) -> None:
    """Show one dead letter, with its payload."""
    from metamesh_services.cli.deadletters import show_letter

    _run(show_letter(_settings(), letter, as_json))


@deadletters.command("requeue")
def deadletters_requeue(
    letters: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    every: Annotated[bool, typer.Option("--all", help="Requeue every dead letter.")] = False,
    as_json: Json = False,
) -> None:
    """Publish dead letters again, once their cause is put right."""
    from metamesh_services.cli.deadletters import requeue_letters

    if bool(letters) == every:
        raise typer.BadParameter("name some dead letters, or say --all")
    raise typer.Exit(0 if _run(requeue_letters(_settings(), letters or [], as_json)) else 1)


@app.command()
def mcp() -> None:
    """Serve the mesh's tools over MCP, on standard input and output."""
    from metamesh_services.cli.mcp import serve_mcp

    _run(serve_mcp(_settings()))


@app.command()
def accept(
    agent: Agent,
    keep_switch: KeepSwitch = False,
    relearn: Annotated[
        bool | None,
        typer.Option("--relearn/--no-relearn", help="Whether to erase the baseline if nothing has changed."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Take an agent's present behaviour as its new baseline.

    This resolves its incidents. An agent on a fallback goes back to its primary model, whose behaviour
    then counts as normal. If no change was detected, the baseline is erased and learned again.
    """
    from metamesh.questions import controls, watchdog
    from metamesh_services.cli.controls import joint_control

    request = watchdog.AcceptRequest(agent_name=agent, keep_switch=keep_switch, relearn=relearn)
    _run(joint_control(_settings(), controls.accept, request, as_json))


@app.command()
def silence(
    agent: Agent,
    duration: Annotated[
        str, typer.Option("--for", help="Such as 90s, 30m or 2h; 0 lifts a silence.")
    ] = "30m",
    as_json: Json = False,
) -> None:
    """Hold back an agent's actions and pages, as during a deploy."""
    from metamesh.questions import controls, recovery
    from metamesh.runtime.settings import parse_duration
    from metamesh_services.cli.controls import joint_control

    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from None
    request = recovery.SilenceRequest(agent_name=agent, seconds=seconds)
    _run(joint_control(_settings(), controls.silence, request, as_json))


@app.command()
def resolve(
    incident: Annotated[str, typer.Argument(metavar="INCIDENT")],
    keep_switch: KeepSwitch = False,
    as_json: Json = False,
) -> None:
    """Close an incident by hand.

    Agents that it moved to a fallback go back to their primary model, even while actions are paused.
    """
    from metamesh.questions.recovery import RESOLVE
    from metamesh_services.cli.controls import control

    _run(control(_settings(), RESOLVE, as_json, incident_id=incident, keep_switch=keep_switch))


@app.command()
def end_switch(agent: Agent, as_json: Json = False) -> None:
    """Send an agent back to its primary model now.

    This works even while actions are paused. If the primary is still unwell, the agent is switched again.
    """
    from metamesh.questions.recovery import END_SWITCH
    from metamesh_services.cli.controls import control

    _run(control(_settings(), END_SWITCH, as_json, agent_name=agent))


@app.command()
def pause(as_json: Json = False) -> None:
    """The kill switch: issue no action until `resume`."""
    from metamesh.questions.recovery import PAUSE
    from metamesh_services.cli.controls import control

    _run(control(_settings(), PAUSE, as_json))


@app.command()
def resume(as_json: Json = False) -> None:
    """Issue actions again after `pause`."""
    from metamesh.questions.recovery import RESUME
    from metamesh_services.cli.controls import control

    _run(control(_settings(), RESUME, as_json))


@app.command()
def forget(
    agent: Agent,
    pattern: Annotated[bool, typer.Option("--pattern", help="AGENT is a pattern, with *, ? and [].")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the agents that match.")] = False,
    as_json: Json = False,
) -> None:
    """Erase all that the workers keep of an agent."""
    from metamesh.questions import base, controls
    from metamesh_services.cli.controls import forget_matching, joint_control

    if pattern:
        _run(forget_matching(_settings(), agent, dry_run, as_json))
    elif dry_run:
        raise typer.BadParameter("it needs --pattern", param_hint="--dry-run")
    else:
        _run(joint_control(_settings(), controls.forget, base.AboutAgent(agent_name=agent), as_json))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # So that servers are stopped and scratch files removed. Live workers put their own handler first.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        app(prog_name="metamesh")
    except Exception as error:
        from metamesh_services.cli.failure import report

        report(error)
