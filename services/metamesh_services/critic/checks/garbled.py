"""Garbled text. The scorer finds it, as it reads every output and knows each agent's habits."""

from metamesh.events import Measurement
from metamesh.events.mesh import Garbling
from metamesh_services.critic.flaw import Flaw

_FLAWS: dict[Garbling, Flaw] = {
    "repetition": Flaw("repetition", "high", "Repeats the same text over and over"),
    "stray_script": Flaw("stray_script", "high", "Has letters of a script that the task gives no cause for"),
    "leaked_tool_call": Flaw("leaked_tool_call", "high", "Writes a tool call as text, so the tool never ran"),
}


def not_garbled(body: bytes) -> bool:
    return b'"garbling"' not in body


def flaws(measurement: Measurement) -> list[Flaw]:
    return [_FLAWS[measurement.garbling]] if measurement.garbling else []
