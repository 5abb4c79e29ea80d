"""Files of traces: OTLP in JSON or protobuf, and Langfuse's exports."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from metamesh.events.codec import BadEventError
from metamesh_services.cli.files import span_tables
from metamesh_services.cli.files.text import FileError
from metamesh_services.cli.terminal import counted
from metamesh_services.gateway.rows.dates import Dates
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.traces import langfuse, otlp
from metamesh_services.gateway.traces.causes import EXPLANATIONS, Cause, Skip
from metamesh_services.gateway.traces.reading import read_span
from metamesh_services.gateway.traces.span import RawSpan, Span
from metamesh_services.gateway.traces.trace import Result, Trace, advance

# One request or export is read whole, and takes some ten times its size in memory.
MAX_DOCUMENT = 256 * 2**20

_NO_IDS = "a span without a trace id or a span id"
_TRACE_KEYS = re.compile(
    r'"(resource_?spans|resource_?logs|scopeSpans|observations|trace|projectId)"\s*:', re.I
)
_SIGNALS: dict[str, otlp.Signal] = {
    **dict.fromkeys(("resourceSpans", "resource_spans"), "traces"),
    **dict.fromkeys(("resourceLogs", "resource_logs"), "logs"),
}


def may_hold_traces(head: str) -> bool:
    return bool(_TRACE_KEYS.search(head))


def is_protobuf(head: bytes) -> bool:
    """A request opens with the tag of its field 1, and soon has that of a field 2, which no text has."""
    return (head[:1] == b"\n" or (head[:1] < b"\t" and head[4:5] == b"\n")) and b"\x12" in head


def _requests(stream: IO[bytes], is_framed: bool) -> Iterator[bytes]:
    """The collector's file exporter puts each request's length before it."""
    while is_framed and (size := int.from_bytes(stream.read(4))):
        if size > MAX_DOCUMENT or len(body := stream.read(size)) < size:
            raise FileError("a protobuf request in it is cut short or too large")
        yield body
    if not is_framed:
        if len(body := stream.read(MAX_DOCUMENT + 1)) > MAX_DOCUMENT:
            raise FileError(f"it is larger than the limit of {MAX_DOCUMENT:,} bytes")
        yield body


class Traces:
    """Gathers spans from any number of files, as a run's may be spread over several."""

    def __init__(self, settings: GatewaySettings, agent: str | None) -> None:
        self._settings, self._agent = settings, agent
        self._traces: dict[str, Trace] = defaultdict(Trace)
        self._skips: list[Skip] = []
        self._from_tables: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._traces or self._skips)

    def _add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            if not span.trace_id:
                self._skips += [Skip("unplaced_evaluation", "", score.name) for score in span.scores]
                self._skips += [] if span.scores else [Skip("invalid", "", _NO_IDS)]
                continue
            span.agent = self._agent or span.agent
            self._traces[span.trace_id].add(span)

    def _add_raw(self, spans: Iterable[RawSpan]) -> None:
        for raw in spans:
            if otlp.has_ids(raw):
                self._add([read_span(raw, self._settings.labels)])
            else:
                self._skips.append(Skip("invalid", "", _NO_IDS))

    def take(self, document: dict[str, Any]) -> bool:
        """False if it is not a document of traces."""
        if "type" in document and "agent_name" in document:
            return False
        if signal := next((_SIGNALS[key] for key in _SIGNALS if key in document), None):
            self._add_raw(otlp.spans_of(otlp.parse(signal, document, is_json=True)))
        elif langfuse.is_export(document):
            self._add(langfuse.spans_of(document, self._settings.labels))
        elif "resourceMetrics" not in document:
            return False
        return True

    def take_row(self, row: dict[str, Any], dates: Dates) -> None:
        """A row of Phoenix's or LangSmith's."""
        spans = [read_span(raw, self._settings.labels) for raw in span_tables.spans_of(row, dates)]
        self._from_tables.add(spans[0].trace_id)
        self._add(spans)

    def _result(self, trace_id: str) -> Result:
        trace = self._traces.pop(trace_id)
        spans = trace.spans.values()
        if all(span.from_log and span.kind == "other" and not span.agent for span in spans):
            # Scores of a trace that is in none of the files: nothing says whose they are.
            names = (score.name for span in spans for score in span.scores)
            return Result(skips=[Skip("unplaced_evaluation", "", name) for name in names])
        if trace_id in self._from_tables and not any(span.kind in ("agent", "model") for span in spans):
            # An export may hold only each trace's root, which is then the run.
            for span in spans:
                span.kind = "agent" if span.kind == "chain" and not span.parent_id else span.kind
        return advance(trace, self._settings.evaluations, final=True)

    def take_protobuf(self, stream: IO[bytes], is_framed: bool) -> None:
        for body in _requests(stream, is_framed):
            spans: list[RawSpan] = []
            # Nothing in the bytes says which signal they are.
            with suppress(BadEventError):
                spans = list(otlp.spans_of(otlp.parse("traces", body, is_json=False)))
            try:
                if not any(map(otlp.has_ids, spans)):
                    spans = list(otlp.spans_of(otlp.parse("logs", body, is_json=False)))
            except BadEventError:
                raise FileError("it is not OTLP's protobuf, or is cut short") from None
            self._add_raw(spans)

    def events(self, note: Callable[[str], None]) -> Iterator[tuple[Span, dict[str, Any] | str]]:
        """Each event, or why it was refused."""
        meanings = self._settings.evaluations
        counts: Counter[tuple[Cause, str]] = Counter()
        examples: dict[tuple[Cause, str], str] = {}

        def count(skips: Iterable[Skip]) -> None:
            for cause, _, example, _ in skips:
                key = cause, example if cause == "unmapped_evaluation" else ""
                counts[key] += 1
                examples[key] = example

        count(self._skips)
        for trace_id in list(self._traces):
            result = self._result(trace_id)
            count(result.skips)
            yield from result.refused
            for span, fields in result.events:
                if (name := fields.get("name")) and name not in meanings:
                    better = "lower" if name.lower() in langfuse.LOWER_IS_BETTER else "higher"
                    note(f"For {name!r}, {better} was taken as better; gateway.evaluations can change that.")
                yield span, fields
        for key, number in counts.most_common():
            if key[0] != "supporting":
                such = f"{counted(number, 'span')} gave no event, such as {examples[key][:200]!r}."
                note(f"{such} {EXPLANATIONS[key[0]]}")
