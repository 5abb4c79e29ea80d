"""Which model an agent was using when, from `switch_model` actions and their results."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple
from zlib import crc32

from metamesh.runtime.settings import DAY, MINUTE

PRIMARY = ""
MAX_SWITCHES = 16
# How long after a switch an output can still be one that the other model had begun.
IN_FLIGHT = 2 * MINUTE
# Outputs are traced to their model until this long, or this many outputs, after the last switch.
TRACE_TIME, TRACE_OUTPUTS = DAY, 2000
MAX_WAITING = 256
# An entry is four bytes of an output's id and one for its turn.
PAGE_BYTES, PAGES = 5 * 256, 16


class Turn(NamedTuple):
    """A stretch of time on one model. `id` grows from one turn to the next."""

    model: str = PRIMARY
    id: float = 0.0
    start: float = -inf


FIRST_TURN = Turn()


@dataclass(slots=True)
class Switch:
    action_id: str
    model: str
    issued: float
    expires: float
    applied: float | None = None


def fingerprint(output_id: str) -> bytes:
    return crc32(output_id.encode()).to_bytes(4)


def _same(label: str, model: str) -> bool:
    """A policy may say `openai:gpt-4.1` where events say `gpt-4.1`."""
    return model in (label, label.partition(":")[2]) or label == model.partition(":")[2]


@dataclass(slots=True)
class Switches:
    switches: list[Switch] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=lambda: [FIRST_TURN])
    # Whether the agent's events name the fallback when it is in use, so that their `model` can be believed.
    relabels: bool = False
    # Which turn each output belongs to: the turns met so far, and the page of entries being filled.
    traced: list[Turn] = field(default_factory=list)
    page: bytes = b""
    pages_written: int = 0
    outputs_since: int = 0
    # Outcomes whose output has not been seen: its fingerprint, whether it was correct, and its `Cause`.
    waiting: list[tuple[bytes, bool, tuple[Any, ...]]] = field(default_factory=list)

    def issue(self, switch: Switch) -> None:
        self.switches = sorted([*self.switches, switch], key=lambda each: each.issued)[-MAX_SWITCHES:]
        self._plan()

    def apply(self, action_id: str, time: float) -> bool:
        """Return whether the action is a known switch. The first replica to apply it counts."""
        for switch in self.switches:
            if switch.action_id == action_id:
                switch.applied = time if switch.applied is None else min(time, switch.applied)
                self._plan()
                return True
        return False

    def _plan(self) -> None:
        turns, self.outputs_since = [FIRST_TURN], 0
        for switch in self.switches:
            start = switch.applied if switch.model else switch.issued
            if start is None or (switch.model and start >= switch.expires):
                continue
            turns = [turn for turn in turns if turn.start <= start]
            if turns[-1].model != switch.model:
                turns.append(Turn(switch.model, max(switch.issued, turns[-1].id + 1e-3), start))
            if switch.model:
                turns.append(Turn(PRIMARY, max(switch.expires, turns[-1].id + 1e-3), switch.expires))
        self.turns = turns

    def at(self, time: float) -> Turn:
        return next(turn for turn in reversed(self.turns) if turn.start <= time)

    def before(self, turn: Turn) -> Turn:
        return next((earlier for earlier in reversed(self.turns) if earlier.id < turn.id), FIRST_TURN)

    def attribute(self, time: float, label: str | None) -> tuple[Turn, bool]:
        """The turn that an output belongs to, and whether that is sure."""
        turn = self.at(time)
        if not label:
            return turn, time - turn.start > IN_FLIGHT
        if turn.model and _same(label, turn.model):
            self.relabels = True
            return turn, True
        earlier = self.before(turn)
        if earlier.model and _same(label, earlier.model) and time - turn.start <= IN_FLIGHT:
            return earlier, True
        last = self.switches[-1]
        if last.model and _same(label, last.model) and last.issued <= time < last.expires:
            # The output has overtaken the action's result.
            return Turn(last.model, last.issued, time), True
        if self.relabels and turn.model:
            return next(t for t in reversed(self.turns) if t.model == PRIMARY and t.id < turn.id), True
        return turn, self.relabels or time - turn.start > IN_FLIGHT

    def trace(self, output_id: str, turn: Turn) -> bytes | None:
        """Remember an output's turn. Return the page that this fills, if any."""
        index = next((i for i, known in enumerate(self.traced) if known[:2] == turn[:2]), len(self.traced))
        if index > 255:
            self.traced, index = [], 0
        if index == len(self.traced):
            self.traced.append(turn)
        self.page += fingerprint(output_id) + index.to_bytes()
        if len(self.page) < PAGE_BYTES:
            return None
        page, self.page = self.page, b""
        self.pages_written += 1
        return page

    def turn_of(self, output_id: str, pages: bytes) -> Turn | None:
        wanted = fingerprint(output_id)
        for entries in (self.page, pages):
            at = entries.find(wanted)
            while at > 0 and at % 5:
                at = entries.find(wanted, at + 1)
            if at >= 0 and entries[at + 4] < len(self.traced):
                return self.traced[entries[at + 4]]
        return None

    @property
    def was_followed(self) -> bool:
        return len(self.turns) > 1 or bool(self.traced)

    def end(self) -> float:
        """When the last switch that is or may yet be applied is over."""
        last = self.switches[-1]
        return max(self.turns[-1].start, last.expires if last.model and last.applied is None else -inf)

    def is_over(self, time: float) -> bool:
        """Whether late outcomes can no longer be a fallback's."""
        return self.outputs_since >= (1 if time - self.end() > TRACE_TIME else TRACE_OUTPUTS)
