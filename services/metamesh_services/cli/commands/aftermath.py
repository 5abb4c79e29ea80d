"""The commands for reviewing one incident."""

from typing import Annotated

import typer

from metamesh_services.cli.commands.invocation import Incident, Json, complete, configured, duration

app = typer.Typer(rich_markup_mode=None)

Timeout = Annotated[str, typer.Option(help="The longest time to spend reading the event stream.")]


@app.command()
def impact(incident: Incident, timeout: Timeout = "5m", as_json: Json = False) -> None:
    """Count the outputs, conversations and users that an incident touched."""
    from metamesh_services.cli.impact import show_impact

    complete(show_impact(configured(), incident, duration(timeout, "--timeout"), as_json))


@app.command()
def export(
    incident: Incident,
    everything: Annotated[bool, typer.Option("--all", help="Every output that it touched.")] = False,
    timeout: Timeout = "5m",
) -> None:
    """Print an incident's bad outputs as JSON Lines.

    `metamesh replay` reads them. Exits with 1 if some may be missing, as when JetStream has dropped them.
    """
    from metamesh_services.cli.impact import export_outputs

    seconds = duration(timeout, "--timeout")
    raise typer.Exit(complete(export_outputs(configured(), incident, seconds, everything)))


@app.command()
def note(
    incident: Incident,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Up to 1,000 characters.")],
    as_json: Json = False,
) -> None:
    """Add a note to an incident, open or resolved."""
    from metamesh.questions.recovery import ADD_NOTE
    from metamesh_services.cli.controls import control

    complete(control(configured(), ADD_NOTE, as_json, incident_id=incident, text=text))
