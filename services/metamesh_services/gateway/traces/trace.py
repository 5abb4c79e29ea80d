"""One trace's spans as events. They may come in any order, and each event goes out once it is certain.

Runs become tasks, outputs and run ends; tools and retrievals, steps; evaluations, outcomes or confidences.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import Any

from msgspec import Struct

from metamesh.events.base import MAX_NAME, moment
from metamesh.events.codec import BadEventError
from metamesh_services.gateway.settings import Evaluation
from metamesh_services.gateway.traces.causes import Cause, Skip
from metamesh_services.gateway.traces.runs import Node, agent_name, place
from metamesh_services.gateway.traces.scores import judgement
from metamesh_services.gateway.traces.span import STEPS, USAGE, Score, Span

Fields = dict[str, Any]

# Keeps a trace of very many runs from taking quadratic time.
RUNS_SEARCHED = 100


class Trace(Struct, omit_defaults=True):
    """What is known of a trace, and what was made of it so far."""

    spans: dict[str, Span] = {}
    # For each span, the events that were published or given up.
    done: dict[str, set[str]] = {}
    # The agent and run id that a span was published under.
    runs: dict[str, tuple[str, str]] = {}
    steps: dict[str, tuple[str, str]] = {}

    def add(self, span: Span) -> None:
        known = self.spans.get(span.span_id)
        if known and span.from_log:
            # The conversation is logged message by message, and its last question is the task.
            known.task = span.task or known.task
            known.fill_from(span)
            known.scores = known.scores + [score for score in span.scores if score not in known.scores]
            return
        if known and known.from_log:
            span.fill_from(known)
            span.scores = span.scores + known.scores
        else:
            # Whoever sends a span again is unsure that it was stored.
            self.done.pop(span.span_id, None)
        self.spans[span.span_id] = span

    def thin(self) -> None:
        """Drop the text that is least likely to be needed: inner chains', and repeats of the task."""
        asked: set[str | None] = set()
        for span in sorted(self.spans.values(), key=attrgetter("start")):
            if span.kind == "chain" and span.parent_id in self.spans:
                span.task = span.answer = None
            elif span.kind == "model" and span.task in asked and span.wants_tool:
                span.task = None
            elif span.kind == "model":
                asked.add(span.task)

    def drop_text(self) -> None:
        for span in self.spans.values():
            span.task = span.args = span.answer = None

    def drop_details(self) -> None:
        """Keep only what places a late span. The root's name stays, as it may be the agent's."""
        for span in self.spans.values():
            span.name = "" if span.parent_id else span.name
            span.error, span.failure, span.who, span.scores = bool(span.error), "", {}, []


@dataclass
class Result:
    events: list[tuple[Span, Fields]] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)
    refused: list[tuple[Span, str]] = field(default_factory=list)
    waiting: bool = False
    # The outermost calls, tools and chains that wait for a parent.
    orphans: list[Span] = field(default_factory=list)
    # The calls, tools and chains whose place is known, and whether each is inside a run.
    placed: list[tuple[Span, bool]] = field(default_factory=list)

    def then(self, later: "Result") -> "Result":
        events, skips = self.events + later.events, self.skips + later.skips
        return replace(later, events=events, skips=skips, refused=self.refused + later.refused)


def _usage(name: str, run: Span, calls: Iterable[Span]) -> Any:
    """The run's own total, or else the sum over its model calls."""
    own = getattr(run, name)
    known = [amount for call in calls if (amount := getattr(call, name)) is not None]
    return own or (round(sum(known), 12) if known else own)


class _Pass:
    def __init__(self, trace: Trace, meanings: Mapping[str, Evaluation], final: bool, hurry: bool) -> None:
        self.result = Result()
        self._trace, self._meanings, self._final, self._hurries_steps = trace, meanings, final, hurry
        # A log record stands for its model call only if the span itself never comes.
        spans = [
            span
            for span in trace.spans.values()
            if not span.from_log or span.span_id in trace.runs or (final and (span.task or span.answer))
        ]
        self._upwards = place(spans, trace.runs, final)[::-1]
        nodes = sorted(self._upwards, key=lambda node: node.span.end)
        self._nodes = {node.span.span_id: node for node in nodes}
        self._recognised = any(span.kind in ("agent", "model", *STEPS) for span in spans)
        self._ended = set(trace.runs.values())
        self._open = {name: run for name, run in trace.steps.values() if (name, run) not in self._ended}
        self._answered: set[Node] = set()

    def run(self) -> Result:
        for node in self._nodes.values():
            if node.run is node:
                self._run(node)
            elif node.kind in STEPS:
                self._step(node)
            elif node.run or node.settled:
                is_told = self._recognised or node.kind == "aside" or node.span.scores
                self._skip(node.span, "span", "supporting" if is_told else "unrecognised")
            else:
                self.result.waiting = True
        for span in self._trace.spans.values():
            self.result.waiting |= span.span_id not in self._nodes and not span.scores and not self._final
            for score in span.scores:
                if f"score {score.name}" not in self._trace.done.get(span.span_id, ()):
                    self._score(span, score)
        self._note_places()
        return self.result

    def _note_places(self) -> None:
        within_work: set[Node | None] = set()
        for node in reversed(self._upwards):
            is_work = node.kind in ("model", "chain", *STEPS)
            if is_work or node.parent in within_work:
                within_work.add(node)
            if is_work and (node.run or node.settled):
                self.result.placed.append((node.span, bool(node.parent and node.parent.run)))
            elif is_work and node.parent not in within_work:
                self.result.orphans.append(node.span)

    def _is_new(self, span: Span, what: str) -> bool:
        done = self._trace.done.setdefault(span.span_id, set())
        is_new = what not in done
        done.add(what)
        return is_new

    def _skip(self, span: Span, what: str, cause: Cause, example: str = "") -> None:
        if self._is_new(span, what):
            node = self._nodes.get(span.span_id)
            agent = agent_name(node.run or node) if node else span.agent
            self.result.skips.append(Skip(cause, span.service, example or span.name, agent))

    def _emit(self, node: Node, where: tuple[str, str], what: str, time: float, fields: Fields) -> None:
        span = node.span
        if self._is_new(span, what):
            common = {
                "type": what,
                "id": span.id,
                "agent_name": where[0],
                "run_id": where[1],
                "trace_id": span.trace_id,
                "agent_version": span.version[:MAX_NAME] or None,
                "timestamp": moment(time) if time else None,
                "labels": node.labels or None,
                **node.who,
                **(node.run.who if node.run else {}),
            }
            stated = {name: value for name, value in (common | fields).items() if value is not None}
            self.result.events.append((span, stated))

    def _run_id(self, span: Span, name: str) -> str:
        """Several runs of an agent in one trace, taken as one, would look like a loop."""
        run_id = span.run_id or self._open.get(name) or span.trace_id
        return span.id if (name, run_id) in self._ended else run_id

    def _where(self, run: Node) -> tuple[str, str]:
        span, steps = run.span, self._trace.steps
        if span.span_id not in self._trace.runs:
            name = agent_name(run)
            # Steps that came first have already chosen the run's id.
            earlier = (steps[part.span_id] for part in run.parts if part.span_id in steps)
            chosen = next((each for each in earlier if each[0] == name and each not in self._ended), None)
            self._trace.runs[span.span_id] = where = chosen or (name, self._run_id(span, name))
            self._ended.add(where)
            if self._open.get(name) == where[1]:
                del self._open[name]
        return self._trace.runs[span.span_id]

    def _without_run(self, step: Span, name: str) -> tuple[str, str]:
        """A step belongs to the run that it happened during, or else to one that has not ended yet."""
        during = []
        for span_id, where in islice(reversed(self._trace.runs.items()), RUNS_SEARCHED):
            run = self._trace.spans[span_id]
            # A model call that is a run of its own ends the loop that led to it.
            if where[0] == name and (run.kind == "model" or run.start <= step.start) and step.start < run.end:
                during.append((run.end, where))
        if during and not step.run_id:
            return min(during)[1]
        self._open[name] = self._run_id(step, name)
        return name, self._open[name]

    def _step(self, node: Node) -> None:
        span, run, steps = node.span, node.run, self._trace.steps
        if span.paused:
            return self._skip(span, "step", "paused")
        # Two instrumentations saw one tool call, or a retriever is made of other retrievers.
        outer = node.parent
        if outer and outer.kind == node.kind and (node.kind == "retrieval" or outer.span.name == span.name):
            return self._skip(span, "step", "supporting")
        if span.span_id in steps:
            pass
        elif run and span.agent in ("", agent_name(run)):
            steps[span.span_id] = self._where(run)
        elif span.agent or node.settled or self._hurries_steps:
            steps[span.span_id] = self._without_run(span, agent_name(node))
        else:
            self.result.waiting = True
            return None
        fields = {
            "tool": span.name,
            "args": span.args,
            "observation": span.answer,
            "error": span.error or None,
        }
        return self._emit(node, steps[span.span_id], "step", span.end, fields)

    def _run(self, node: Node) -> None:
        span = node.span
        voices = sorted(node.voices, key=attrgetter("end")) or [span]
        calls = [voice for voice in voices if voice.kind == "model"]
        last = voices[-1]
        answer = last.answer if span.answer is None and not (span.hidden or span.wants_tool) else span.answer
        failed = bool(span.error or (answer is None and last.error))
        if span.kind == "model" and span.wants_tool and not failed:
            return self._skip(span, "output", "tool_call")
        is_blank = not (span.agent or span.task or node.voices or failed or span.hidden) and answer is None
        if is_blank and span.kind == "agent" and not self._final and span.span_id not in self._trace.runs:
            # It may be a mere wrapper, which came before the agents in it.
            self.result.waiting = True
            return None
        where = self._where(node)
        for voice in voices:
            node.labels = voice.labels | node.labels
        task = span.task or next((v.task for v in sorted(voices, key=attrgetter("start")) if v.task), None)
        common = {"model": (span.model or last.model)[:MAX_NAME] or None}
        if task:
            self._emit(node, where, "task", span.start, {"text": task, **common})
        if failed:
            self._is_new(span, "output")
        elif span.paused or (answer is None and any(part.paused for part in node.parts)):
            self._skip(span, "output", "paused")
        elif answer is not None:
            fields = {
                "output": answer,
                "task": task,
                "latency_ms": round((span.end - span.start) * 1000, 3) if 0 < span.start < span.end else None,
                **{name: _usage(name, span, calls) for name in USAGE},
                "finish_reason": span.finish_reason or last.finish_reason or None,
            }
            self._emit(node, where, "output", span.end, fields | common)
        elif span.hidden or last.hidden:
            self._skip(span, "output", "hidden")
        elif self._final:
            self._skip(span, "output", "tool_call" if span.wants_tool or last.wants_tool else "no_content")
        else:
            self.result.waiting |= "output" not in self._trace.done.get(span.span_id, ())
        if answer is not None:
            self._answered.add(node)
        # A framework wraps the provider's error in its own, so a model call's HTTP status says more.
        failure = last.failure if last.failure.isdigit() else span.failure or last.failure
        ending = {"success": not failed, "error": failure if failed and failure else None}
        return self._emit(node, where, "run_end", span.end, ending | common)

    @cached_property
    def _last_run_below(self) -> dict[Node | None, Node]:
        """An evaluation of a whole trace is about the last answer in it."""
        found: dict[Node | None, Node] = {}
        for node in self._upwards:
            runs = (node if node.run is node else found.get(node), found.get(node.parent))
            if any(runs):
                found[node.parent] = max(
                    filter(None, runs), key=lambda run: (run in self._answered, run.span.end)
                )
        return found

    def _score(self, span: Span, score: Score) -> None:
        what = f"score {score.name}"
        node = self._nodes.get(span.span_id) or Node(
            span, None, span, "other", self._final, span.labels, span.who
        )
        if node.kind == "tool":
            return self._skip(span, what, "unplaced_evaluation", score.name)
        try:
            fields = judgement(score, self._meanings.get(score.name))
        except BadEventError as error:
            self._is_new(span, what)
            return self.result.refused.append((span, str(error)))
        if fields is None:
            return self._skip(span, what, "unmapped_evaluation", score.name)
        link = span.link
        judged = self._nodes.get(link[1]) if link and link[0] == span.trace_id else None
        run = node.run or (judged and judged.run) or self._last_run_below.get(judged or node)
        if not (run or link) and self._final and span.span_id not in self._nodes:
            # Its own span never came, so it is taken to be about the whole trace.
            run = self._last_run_below.get(None)
        if run and run.span.span_id in self._trace.runs:
            where, fields["output_id"] = self._trace.runs[run.span.span_id], run.span.id
        elif self._final or (link and link[0] != span.trace_id) or (node.settled and not run):
            where = agent_name(node), span.run_id or span.trace_id
            if link:
                fields["output_id"] = "-".join(link)
            elif not span.from_log or fields["type"] == "confidence":
                fields["output_id"] = f"{span.trace_id}-{span.parent_id or span.span_id}"
        else:
            self.result.waiting = True
            return None
        return self._emit(node, where, what, score.time, {"id": f"{span.id}-{score.name}", **fields})


def advance(
    trace: Trace, meanings: Mapping[str, Evaluation], final: bool, hurry_steps: bool = False
) -> Result:
    """The events that are now certain, noted in `trace`. With `final`, nothing is left waiting."""
    return _Pass(trace, meanings, final, hurry_steps).run()
