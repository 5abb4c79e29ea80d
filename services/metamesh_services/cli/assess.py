"""`metamesh assess`: the assessor's verdict, from a running mesh or from the rules alone."""

from metamesh.address import private_url
from metamesh.events.mesh import Approach
from metamesh.questions.assessor import ASSESS, AssessRequest
from metamesh.questions.base import AskError
from metamesh.runtime.errors import StartError
from metamesh_services.assessor.assess import assess
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.terminal import err, heading, print_json, say, table, text


async def _verdict(task: str, settings: MeshSettings) -> Approach:
    if settings.nats_url or private_url("nats", settings.data_dir):
        from metamesh_services.cli.connection import connected

        try:
            async with connected(settings) as bus:
                return await bus.ask(
                    ASSESS, AssessRequest(text=task), timeout=settings.model_calls.timeout + 5
                )
        except (StartError, AskError):
            say(text("No assessor answered, so this is by the rules alone.", "yellow"), to=err)
    return assess(task, settings.assessor)


async def show_verdict(task: str, settings: MeshSettings, as_json: bool) -> None:
    if (size := len(task.encode(errors="replace"))) > settings.limits.event_bytes:
        raise StartError(
            f"The task has {size:,} bytes or more; the limit is {settings.limits.event_bytes:,}."
        )
    verdict = await _verdict(task.encode(errors="replace").decode(), settings)
    if as_json:
        print_json(verdict)
        return
    escalated = text("⚡ escalated", "red") if verdict.escalated else ""
    say(text(verdict.decision, "bold cyan"), f"(confidence {verdict.confidence:.2f})", escalated)
    say(verdict.reason)
    details = {
        "Task types": ", ".join(verdict.task_types),
        "Ask": verdict.clarification,
        "To": verdict.delegate_to,
    }
    for name, value in details.items():
        if value:
            say(text(f"{name}:", "dim"), value)
    for name, steps in (("Plan", verdict.plan), ("Subtasks", verdict.subtasks)):
        if steps:
            heading(name)
            for number, step in enumerate(steps, 1):
                say(f"{number}.", step)
    heading("Signals")
    table(
        ("signal", "score", "words"),
        [(n, s.score, ", ".join(s.evidence)) for n, s in verdict.signals.items()],
    )
