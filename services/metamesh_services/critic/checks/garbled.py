"""Garbled text. The scorer finds it, as it reads every output and knows each agent's habits."""

import re

from metamesh.events.fleet import Garbling, Measured
from metamesh_services.critic.flaw import Flaw

_STATED = re.compile(rb'"garbling"\s*:\s*"')
_FLAWS: dict[Garbling, Flaw] = {
    "repetition": Flaw("repetition", "high", "Repeats the same text over and over"),
    "stray_script": Flaw("stray_script", "high", "Has letters of a script that the task gives no cause for"),
    "leaked_tool_call": Flaw("leaked_tool_call", "high", "Writes a tool call as text, so the tool never ran"),
}


def not_garbled(body: bytes) -> bool:
    return not _STATED.search(body)


def flaws(measured: Measured | None) -> list[Flaw]:
    return [_FLAWS[measured.garbling]] if measured and measured.garbling else []
