"""The operator's controls."""

from typing import Annotated

import typer

from metamesh_services.cli.commands.invocation import Agent, Incident, Json, complete, configured, duration

app = typer.Typer(rich_markup_mode=None)

KeepSwitch = Annotated[bool, typer.Option("--keep-switch", help="Leave agents on their fallback model.")]


@app.command()
def accept(
    agent: Agent,
    keep_switch: KeepSwitch = False,
    relearn: Annotated[
        bool, typer.Option("--relearn/--no-relearn", help="Also erase the baselines of what has not changed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Take an agent's present behaviour as its new baseline.

    This closes its open question and resolves its incidents. An agent on a fallback goes back to its primary
    model. Signals in which no change was detected keep their baselines.
    """
    from metamesh.questions import controls, watchdog
    from metamesh_services.cli.controls import joint_control

    request = watchdog.AcceptRequest(agent_name=agent, keep_switch=keep_switch, relearn=relearn)
    complete(joint_control(configured(), controls.accept, request, as_json))


@app.command()
def silence(
    agent: Agent,
    length: Annotated[str, typer.Option("--for", help="Such as 90s, 30m or 2h; 0 lifts a silence.")] = "30m",
    as_json: Json = False,
) -> None:
    """Hold back an agent's actions and pages, as during a deploy."""
    from metamesh.questions import controls, recovery
    from metamesh_services.cli.controls import joint_control

    request = recovery.SilenceRequest(agent_name=agent, seconds=duration(length, "--for"))
    complete(joint_control(configured(), controls.silence, request, as_json))


@app.command()
def approve(
    incident: Incident,
    decline: Annotated[bool, typer.Option("--decline", help="Refuse the switch instead.")] = False,
    as_json: Json = False,
) -> None:
    """Approve a switch of model that is waiting for a person.

    Switches wait when recovery's mode is `approve`. A fleet incident's id decides for all of its agents.
    """
    from metamesh.questions.recovery import APPROVE
    from metamesh_services.cli.controls import control

    complete(control(configured(), APPROVE, as_json, incident_id=incident, decline=decline))


@app.command()
def resolve(incident: Incident, keep_switch: KeepSwitch = False, as_json: Json = False) -> None:
    """Close an incident by hand.

    Agents that it moved to a fallback go back to their primary model, even while actions are paused.
    """
    from metamesh.questions.recovery import RESOLVE
    from metamesh_services.cli.controls import control

    complete(control(configured(), RESOLVE, as_json, incident_id=incident, keep_switch=keep_switch))


@app.command()
def end_switch(agent: Agent, as_json: Json = False) -> None:
    """Send an agent back to its primary model now.

    This works even while actions are paused. If the primary is still regressed, the agent is switched again.
    """
    from metamesh.questions.recovery import END_SWITCH
    from metamesh_services.cli.controls import control

    complete(control(configured(), END_SWITCH, as_json, agent_name=agent))


@app.command()
def pause(as_json: Json = False) -> None:
    """The kill switch: issue no action until `resume`."""
    from metamesh.questions.recovery import PAUSE
    from metamesh_services.cli.controls import control

    complete(control(configured(), PAUSE, as_json))


@app.command()
def resume(as_json: Json = False) -> None:
    """Issue actions again after `pause`."""
    from metamesh.questions.recovery import RESUME
    from metamesh_services.cli.controls import control

    complete(control(configured(), RESUME, as_json))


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
        complete(forget_matching(configured(), agent, dry_run, as_json))
    elif dry_run:
        raise typer.BadParameter("it needs --pattern", param_hint="--dry-run")
    else:
        complete(joint_control(configured(), controls.forget, base.AboutAgent(agent_name=agent), as_json))


@app.command("test-page")
def try_receiver(
    receiver: Annotated[str, typer.Argument(metavar="[RECEIVER]")] = "default",
    resolve: Annotated[bool, typer.Option(help="Follow the page with its resolution.")] = True,
) -> None:
    """Send a test page to a receiver. It needs no mesh."""
    from metamesh_services.cli.paging import send_test_page

    complete(send_test_page(configured().recovery, receiver, resolve))
