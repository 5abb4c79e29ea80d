"""One span in any mix of conventions, as a neutral `Span`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import Any

from pydantic_core import from_json

from metamesh.events.base import MAX_ID, MAX_NAME
from metamesh_services.gateway.traces import messages
from metamesh_services.gateway.traces.conventions import CONVENTIONS, Reading, indexed, mapping, short, text
from metamesh_services.gateway.traces.messages import REDACTED, Reply
from metamesh_services.gateway.traces.span import Kind, RawSpan, Score, Span
from metamesh_services.gateway.traces.usage import read_usage

MAX_ERROR = 2000

UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
# Frameworks raise these to wait for a person.
_PAUSE = re.compile(r"(\w+\.)*(GraphInterrupt|NodeInterrupt|Interrupt|ApprovalRequired|CallDeferred)\b")
# LangGraph raises this to hand over to another agent.
_HANDOVER = re.compile(r"(\w+\.)*ParentCommand\b")
_CUT_SHORT = ("max_tokens", "max_output_tokens", "model_length")
_HTTP_STATUS = re.compile(r"(?:^|\b(?:code|status|status_code|http|error)\W{1,3})([45]\d\d)\b", re.IGNORECASE)
# For each field: the conventions' own attributes, and its keys in the metadata that frameworks pass on.
_WHO = {
    "session_id": (
        ("session.id", "langfuse.session.id", "gen_ai.conversation.id"),
        ("session_id", "sessionId", "langfuse_session_id", "conversation_id", "thread_id"),
    ),
    "user_id": (
        ("user.id", "langfuse.user.id", "enduser.id", "enduser.pseudo.id", "user.hash"),
        ("user_id", "userId", "langfuse_user_id"),
    ),
}
_METADATA = ("langsmith.metadata.", "traceloop.association.properties.", "ai.telemetry.metadata.")
_WHO_ATTRIBUTES = {
    field: (*own, *(prefix + key for prefix in _METADATA for key in keys))
    for field, (own, keys) in _WHO.items()
}


def _any(readings: Sequence[Reading], field: str) -> Any:
    return next((value for each in readings if (value := getattr(each, field)) not in (None, "")), None)


def _finish_reason(value: Any) -> str:
    value = messages.parsed(value)
    first = value[0] if value and isinstance(value, list) else value
    reason = short(first, MAX_NAME).lower() if isinstance(first, str) else ""
    return "length" if reason in _CUT_SHORT else reason


def _in_graph(raw: RawSpan, kind: Kind, metadata: Mapping[str, Any]) -> Kind:
    """A LangGraph is a run, and so is a node that is a named agent. A node merely called "agent" is not."""
    if kind not in ("agent", "chain") or raw.attributes.get("gen_ai.operation.name") == "invoke_agent":
        return kind
    if node := metadata.get("langgraph_node"):
        return "agent" if node != raw.name == metadata.get("lc_agent_name") else "chain"
    is_graph = metadata.get("ls_integration") in ("langchain_create_agent", "langgraph")
    return "agent" if is_graph or raw.name == "LangGraph" else kind


def failure_of(message: str, status: str = "", error_type: str = "") -> str:
    """Why a run failed, so that like failures read alike: an HTTP status, a type, or the message's start."""
    message = short(message, MAX_ERROR).strip()
    if found := next(filter(None, map(_HTTP_STATUS.search, (status, error_type, message))), None):
        return found[1]
    return (error_type.rpartition(".")[2] or message.partition("\n")[0])[:MAX_NAME]


def _read_failure(raw: RawSpan, span: Span) -> None:
    raised = next((event.attributes for event in raw.events[::-1] if event.name == "exception"), {})
    error_type = text(raw.attributes, "error.type")
    signs = (text(raised, "exception.type"), error_type, raw.status_message)
    span.paused = any(map(_PAUSE.match, signs)) or "pydantic_ai.tool.deferral.name" in raw.attributes
    failed = raw.failed or error_type or raw.attributes.get("langfuse.observation.level") == "ERROR"
    if failed and not span.paused and not any(map(_HANDOVER.match, signs)):
        message = text(raised, "exception.message") or short(raw.status_message, MAX_ERROR)
        span.error = message or error_type or True
        status = raw.attributes.get("http.response.status_code")
        named = error_type or text(raised, "exception.type")
        span.failure = failure_of(message, str(status or ""), "" if named == "_OTHER" else named)


def _read_tool(span: Span, inputs: list[Any], outputs: list[Any]) -> None:
    span.args = messages.tool_arguments(inputs[0]) if inputs else None
    result = outputs[0] if outputs else None
    if isinstance(result, str) and result.startswith('"'):
        with suppress(ValueError, TypeError):
            result = from_json(result)
    span.answer, erred = messages.tool_result(result)
    span.error = span.error or erred
    # Calls that merely look alike, because what tells them apart is hidden, are no loop.
    hidden = f"hidden:{span.span_id}"
    if span.args == REDACTED or (span.args is None and span.answer in (None, REDACTED)):
        span.args = hidden
    if span.answer == REDACTED:
        span.answer = hidden


def _read_exchange(span: Span, inputs: list[Any], outputs: list[Any]) -> None:
    inputs, outputs = (list(filterfalse(messages.is_cut_envelope, each)) for each in (inputs, outputs))
    span.task = next(filter(None, map(messages.question, inputs)), None)
    # An envelope that was understood is believed before a bare value, which may be one that was not.
    replies = [reply for output in outputs if (reply := messages.unwrapped(output))]
    if not any(reply.wants_tool or reply.value is not None for reply in replies):
        replies += [Reply(messages.parsed(output)) for output in outputs if not messages.unwrapped(output)]
    span.hidden = any(reply.value == REDACTED for reply in replies)
    telling = (reply for reply in replies if reply.wants_tool or reply.value not in (None, REDACTED))
    span.answer, span.wants_tool, _ = next(telling, Reply())
    stated = next((reply.finish_reason for reply in replies if reply.finish_reason), None)
    span.finish_reason = _finish_reason(stated) or span.finish_reason
    if span.kind == "model" and not span.answer and span.finish_reason.startswith(("tool", "function_call")):
        span.answer, span.wants_tool = None, True


def _scores(raw: RawSpan) -> Iterator[Score]:
    for name, time, found in raw.events:
        if name == "gen_ai.evaluation.result":
            value, label = found.get("gen_ai.evaluation.score.value"), "gen_ai.evaluation.score.label"
            yield Score(text(found, "gen_ai.evaluation.name"), value, text(found, label), time or raw.end)
    for found in indexed(raw.attributes, "evaluations.", "evaluation."):
        yield Score(text(found, "name"), found.get("score"), text(found, "label"), raw.end)


def _labels(raw: RawSpan, metadata: Mapping[str, Any], chosen: Mapping[str, str]) -> dict[str, str]:
    labels = {}
    for label, name in chosen.items():
        places = (
            raw.attributes.get(name),
            metadata.get(name.removeprefix("metadata.")),
            raw.resource.get(name),
        )
        value = next((each for each in places if each != "" and isinstance(each, str | int | float)), None)
        if value is not None:
            labels[label] = str(value).lower() if isinstance(value, bool) else short(str(value), MAX_NAME)
    return labels


def _who(raw: RawSpan, metadata: Mapping[str, Any]) -> dict[str, str]:
    """Not from the resource, whose user would be the one who runs the process."""
    who = {}
    for field, (_, keys) in _WHO.items():
        for value in (*map(raw.attributes.get, _WHO_ATTRIBUTES[field]), *map(metadata.get, keys)):
            if value is not None and isinstance(value, str | int) and value not in ("", REDACTED):
                who[field] = short(str(value), MAX_ID)
                break
    return who


def _service(raw: RawSpan) -> str:
    service = text(raw.resource, "service.name")
    if service and not service.startswith("unknown_service"):
        return service
    others = ("app.name", "openinference.project.name")
    return text(raw.resource, *others) or text(raw.attributes, *others)


def read_span(raw: RawSpan, labels: Mapping[str, str]) -> Span:
    readings = [convention(raw) for convention in CONVENTIONS]
    metadata = mapping(raw.attributes.get("metadata"))
    span = Span(
        raw.trace_id,
        raw.span_id,
        raw.parent_id,
        short(raw.name, MAX_ID),
        raw.start,
        raw.end,
        kind="model" if raw.from_log else _in_graph(raw, _any(readings, "kind") or "other", metadata),
        service=_service(raw),
        version=text(raw.attributes, "gen_ai.agent.version") or text(raw.resource, "service.version"),
        run_id=text(raw.attributes, "gen_ai.agent.call.id"),
        model=_any(readings, "model") or "",
        labels=_labels(raw, metadata, labels),
        who=_who(raw, metadata),
        finish_reason=_finish_reason(_any(readings, "finish_reason")),
        in_graph="langgraph_node" in metadata,
        scores=list(_scores(raw)),
        link=raw.link,
        from_log=raw.from_log,
    )
    agent = _any(readings, "agent") or text(metadata, "lc_agent_name")
    # An agent that has no name is called after its model by some frameworks, and by a new id by others.
    if agent not in (span.model, text(raw.attributes, "gen_ai.request.model")) or agent == text(
        raw.attributes, "gen_ai.agent.name", "agent.name"
    ):
        span.agent = "" if UUID.fullmatch(agent) else short(agent)
    if span.kind == "agent" and UUID.search(span.name):
        span.name = "agent"
    _read_failure(raw, span)
    read_usage(raw, span)
    inputs = [value for reading in readings for value in reading.inputs if value is not None]
    outputs = [value for reading in readings for value in reading.outputs if value is not None]
    if span.kind == "tool":
        span.name = _any(readings, "tool") or span.name.removeprefix("execute_tool ").removesuffix(".tool")
        _read_tool(span, inputs, outputs)
    elif span.kind == "retrieval":
        _read_tool(span, inputs, outputs)
        match messages.structure(span.answer):
            case {"documents": list(documents)} | list(documents):
                span.answer = documents
    elif span.kind in ("agent", "model", "chain"):
        _read_exchange(span, inputs, outputs)
    return span
