"""What one agent's recent runs and sessions have done, and its answers that wait for a late step."""

from array import array
from typing import NamedTuple

import msgspec

from metamesh.events import Output, Step
from metamesh.events.base import Event
from metamesh.events.cause import Cause
from metamesh.events.codec import digest
from metamesh_services.critic.flaw import Flaw, Severity
from metamesh_services.critic.unbacked.effects import BITS, CHANGE, EVERY
from metamesh_services.critic.unbacked.reports import Repertoire, Report, reports
from metamesh_services.critic.unbacked.steps import done_by, observed_in, tool_named

# Seconds. OpenTelemetry exports spans every five, and a request that failed is sent again later.
WAIT = 30
# Runs and sessions together, at 8 bytes each. One with no step takes no room.
MAX_RECORDS = 4096
MAX_TOOLS, MAX_WAITING = 200, 100
# After this many outputs with no step among them, the steps may have stopped being reported.
SILENCE = 20

# A record is 64 bits: a hash of the id, and then the effects that failed, were observed and were performed.
_OBSERVED, _FAILED, _HASH = BITS, 2 * BITS, 3 * BITS
_EFFECTS = (1 << _HASH) - 1
# What a session keeps of its runs.
_LASTING = (1 << _FAILED) - 1


def _key(kind: str, id: str | None) -> int:
    return int.from_bytes(digest(kind, id)[:5]) << _HASH if id else 0


def _keys(event: Event) -> tuple[int, int]:
    """Its run and its session. With no session, all of a user's turns are taken for one."""
    return _key("run", event.run_id), _key("session", event.session_id) or _key("user", event.user_id)


class Waiting(NamedTuple):
    due: float
    cause: Cause
    keys: tuple[int, int]
    reports: list[Report]
    task: str | None


class _Stored(msgspec.Struct):
    tools: list[str] = []
    records: bytes = b""
    waiting: list[Waiting] = []
    since_step: int = 0


class Ledger:
    def __init__(self, stored: bytes = b"") -> None:
        state = msgspec.msgpack.decode(stored, type=_Stored) if stored else _Stored()
        # Both are least recently used first.
        self._tools = dict.fromkeys(state.tools)
        self._records = {record & ~_EFFECTS: record & _EFFECTS for record in array("Q", state.records)}
        self._since_step = state.since_step
        self._repertoire: Repertoire | None = None
        self.waiting, self.is_changed, self.size = state.waiting, False, len(stored)

    def encode(self) -> bytes:
        records = array("Q", [key | effects for key, effects in self._records.items()]).tobytes()
        stored = msgspec.msgpack.encode(_Stored(list(self._tools), records, self.waiting, self._since_step))
        self.is_changed, self.size = False, len(stored)
        return stored

    @property
    def _can(self) -> Repertoire:
        if self._repertoire is None:
            tools, effects = [tool_named(name) for name in self._tools], 0
            for tool in tools:
                effects |= 0 if tool.is_opaque else tool.effects
            verbs = frozenset(verb for tool in tools for verb in tool.verbs)
            objects = frozenset(word for tool in tools for word in tool.objects)
            self._repertoire = Repertoire(effects, verbs, objects)
        return self._repertoire

    def _note(self, key: int, effects: int) -> None:
        if key and (effects := effects | self._records.pop(key, 0)):
            self._records[key], self.is_changed = effects, True
            if len(self._records) > MAX_RECORDS:
                del self._records[next(iter(self._records))]

    def _count_silence(self, outputs: int) -> None:
        self.is_changed |= outputs != self._since_step
        self._since_step = outputs

    def take_step(self, step: Step) -> None:
        """Taking a step twice changes nothing."""
        if self._tools.pop(step.tool, True):
            self._repertoire, self.is_changed = None, True
        self._tools[step.tool] = None
        self._count_silence(0)
        if len(self._tools) > MAX_TOOLS:
            del self._tools[next(iter(self._tools))]
        if step.status == "finished" and any(done := done_by(step)):
            (run, session), effects = _keys(step), done.performed | done.observed << _OBSERVED
            self._note(run, effects | done.failed << _FAILED)
            self._note(session, effects)

    def take_output(self, output: Output) -> list[Report]:
        """Return what it reports that no step has backed so far."""
        if not (self._tools and output.run_id):
            return []
        self._count_silence(min(self._since_step + 1, SILENCE))
        run, session = keys = _keys(output)
        # Often only the output names the session.
        self._note(session, self._records.get(run, 0) & _LASTING)
        found = reports(output.output, self._can, self._record(keys) & EVERY)
        if not (found := found and self._unbacked(keys, found)):
            return []
        # "Yes, it has been cancelled" may repeat what the user said.
        told = observed_in(output.task or "")
        return [report for report in found if report.is_plain or not report.effects & told]

    def _record(self, keys: tuple[int, int]) -> int:
        return self._records.get(keys[0], 0) | self._records.get(keys[1], 0)

    def _unbacked(self, keys: tuple[int, int], found: list[Report]) -> list[Report]:
        record = self._record(keys)
        performed, observed = record & EVERY, record >> _OBSERVED & EVERY & ~(record >> _FAILED)
        return [r for r in found if not r.effects & (performed if r.is_active else performed | observed)]

    def hold(self, output: Output, cause: Cause, found: list[Report], task: str | None, now: float) -> None:
        """Keep an answer until `release`, as the step that backs it may still be on its way."""
        self.waiting.append(Waiting(now + WAIT, cause, _keys(output), found, task))
        self.is_changed = True

    def release(self, now: float, ended_run: str | None = None) -> list[tuple[Waiting, list[Flaw]]]:
        """The answers that have waited long enough and are still unbacked.

        The end of a run ends the wait, but not in a trace, whose spans arrive in any order.
        """
        excess, held = len(self.waiting) - MAX_WAITING, self.waiting
        self.waiting, released = [], []
        for place, each in enumerate(held):
            has_ended = each.cause.run_id == ended_run and not each.cause.trace_id
            if each.due > now and place >= excess and not has_ended:
                self.waiting.append(each)
                continue
            self.is_changed = True
            if found := self._unbacked(each.keys, each.reports):
                released.append((each, [self._flaw(self._record(each.keys), report) for report in found]))
        return released

    def _flaw(self, record: int, report: Report) -> Flaw:
        if report.effects & record >> _FAILED:
            title = "Reports an action whose step failed"
        else:
            title = "Reports an action that no step performed"
        # If anything was done, or the agent has no such tool, a tool's name may have been misread.
        is_sure = report.is_plain and report.effects & self._can.effects and not record & CHANGE
        severity: Severity = "high" if is_sure and self._since_step < SILENCE else "medium"
        return Flaw("unbacked_claim", severity, title, report.sentence, report.sentence)
