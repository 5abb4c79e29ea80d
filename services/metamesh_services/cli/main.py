"""The command line. Each command imports what it needs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from metamesh.runtime.errors import StartError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.command()
def setup() -> None:
    """Find nats-server and redis-server, and install what is missing."""


@app.command()
def run(names: Annotated[list[str], typer.Argument(metavar="NAME...")]) -> None:
    """Run just these workers."""
    import uvloop

    from metamesh.runtime.logs import configure_logs
    from metamesh.runtime.process import serve
    from metamesh_services.cli.config import load_settings
    from metamesh_services.cli.wiring import build_host

    settings = load_settings()
    configure_logs(settings.log_level)
    uvloop.run(serve(build_host(names, settings)))


def main() -> None:
    try:
        app()
    except StartError as error:
        sys.exit(str(error))
