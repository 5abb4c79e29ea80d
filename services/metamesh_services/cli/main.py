"""The command line."""

import io
import signal
import sys

import typer

from metamesh_services.cli.commands import aftermath, controls, deadletters, files, reports, serving

app = typer.Typer(
    help="A metacognition layer for fleets of LLM agents. Settings come from METAMESH_CONFIG and METAMESH_*.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (serving, files, reports, aftermath, controls):
    app.add_typer(group.app)
app.add_typer(deadletters.app, name="deadletters")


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
