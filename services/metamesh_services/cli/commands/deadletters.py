"""`metamesh deadletters` and its subcommands."""

from typing import Annotated

import typer

from metamesh_services.cli.commands.invocation import Json, Limit, complete, configured

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def deadletters_alone(context: typer.Context, limit: Limit = 100, as_json: Json = False) -> None:
    """List, show and requeue the messages that a worker could not take."""
    if context.invoked_subcommand is None:
        deadletters_list(limit, as_json)


@app.command("list")
def deadletters_list(limit: Limit = 100, as_json: Json = False) -> None:
    """List the newest dead letters."""
    from metamesh_services.cli.deadletters import list_letters

    complete(list_letters(configured(), limit, as_json))


@app.command("show")
def deadletters_show(letter: Annotated[str, typer.Argument(metavar="ID")], as_json: Json = False) -> None:
    """Show one dead letter, with its payload."""
    from metamesh_services.cli.deadletters import show_letter

    complete(show_letter(configured(), letter, as_json))


@app.command("requeue")
def deadletters_requeue(
    letters: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    every: Annotated[bool, typer.Option("--all", help="Requeue every dead letter.")] = False,
    as_json: Json = False,
) -> None:
    """Publish dead letters again, once their cause is put right."""
    from metamesh_services.cli.deadletters import requeue_letters

    if bool(letters) == every:
        raise typer.BadParameter("name some dead letters, or say --all")
    raise typer.Exit(0 if complete(requeue_letters(configured(), letters or [], as_json)) else 1)
