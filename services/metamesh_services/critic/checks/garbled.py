"""Garbled text. The scorer finds it, as it reads every output and knows each agent's habits."""

import re

from metamesh.clipping import clip_middle
from metamesh.events.fleet import Garbling, Measured, Output
from metamesh_services.critic.flaw import MAX_DETAIL, Flaw
from metamesh_services.critic.passages import texts

_STATED = re.compile(rb'"garbling"\s*:\s*"')
_FLAWS: dict[Garbling, Flaw] = {
    "repetition": Flaw("repetition", "high", "Repeats the same text over and over"),
    "stray_script": Flaw("stray_script", "high", "Has letters of a script that the task gives no cause for"),
    "leaked_tool_call": Flaw("leaked_tool_call", "high", "Writes a tool call as text, so the tool never ran"),
}


def not_garbled(body: bytes) -> bool:
    return not _STATED.search(body)


def flaws(measured: Measured | None, output: Output | None = None) -> list[Flaw]:
    """Given the `output`, a flaw quotes both ends of its longest text."""
    if not (measured and measured.garbling):
        return []
    text = max((text for _, text in texts(output.output)), key=len, default="") if output else ""
    return [_FLAWS[measured.garbling]._replace(line=clip_middle(text, MAX_DETAIL - 3, " … "))]
