"""The commands that run workers, or prepare for that."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from metamesh_services.cli.commands.invocation import complete, configured

if TYPE_CHECKING:
    from metamesh_services.cli.config import MeshSettings

app = typer.Typer(rich_markup_mode=None)


def _starting(**about: Any) -> "MeshSettings":
    """Says so first, as on a busy machine the workers' imports take long enough to look like a hang."""
    # Until the workers can reload, which they then do in any case.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    import structlog

    settings = configured(quiet=False)
    structlog.get_logger().info("starting", **about)
    return settings


@app.command()
def setup() -> None:
    """Find nats-server and redis-server, and install what is missing."""
    from metamesh_services.cli import programs

    for program, path in programs.setup().items():
        print(f"{program}: {path}")


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="By default, METAMESH_CONFIG.")] = None,
) -> None:
    """Validate a settings file, with the environment on top."""
    from metamesh_services.cli.check import report
    from metamesh_services.cli.config import settings_path

    if not (file or settings_path()):
        raise typer.BadParameter("name a file, or set METAMESH_CONFIG")
    report(configured(file))


@app.command()
def up() -> None:
    """Run every worker, on private servers unless their URLs are set."""
    settings = _starting()
    from metamesh_services.cli.up import up

    complete(up(settings))


@app.command()
def run(names: Annotated[list[str], typer.Argument(metavar="NAME...")]) -> None:
    """Run just these workers.

    The names are scorer, assessor, critic, watchdog, recovery, selfmodel and gateway.
    """
    settings = _starting(workers=names)
    from metamesh_services.cli.up import run

    complete(run(names, settings))


@app.command()
def demo(once: Annotated[bool, typer.Option("--once", help="Exit when the story is told.")] = False) -> None:
    """Run a mesh with a simulated fleet, in which one agent degrades."""
    from metamesh_services.cli.demo.story import demo

    complete(demo(configured(), once))


@app.command()
def mcp() -> None:
    """Serve the mesh's tools over MCP, on standard input and output."""
    from metamesh_services.cli.mcp import serve_mcp

    complete(serve_mcp(configured()))
