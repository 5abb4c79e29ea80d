"""What each convention calls things. To add one, write a function and list it in `CONVENTIONS`."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from metamesh.credentials import masked
from metamesh.events.base import MAX_ID
from metamesh_services.gateway.traces.messages import REDACTED, conversation, parsed
from metamesh_services.gateway.traces.span import Kind, RawSpan

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("llm", "chat", "chat_model", "generation", "generate_content", "responses"), "model"),
    **dict.fromkeys(("completion", "acompletion", "text_completion", "aresponses"), "model"),
    **dict.fromkeys(("chain", "workflow", "invoke_workflow", "task", "span"), "chain"),
    **dict.fromkeys(("retriever", "retrieval"), "retrieval"),
    **dict.fromkeys(("evaluator", "guardrail", "reranker"), "aside"),
    **dict.fromkeys(("create_agent", "embedding", "embeddings"), "aside"),
}
# So much more is searched for credentials than is kept, as half of one would not be recognised.
LONGEST_CREDENTIAL = 2000
# OpenTelemetry keeps 128 attributes of a span, and a flattened message takes up to about eight.
LONG_CHAT = 16
_INDEXED = re.compile(r"(\d{1,4})\.(.+)")


class Reading(NamedTuple):
    """What one convention makes of a span. Of `inputs` and `outputs`, the first that says anything counts."""

    kind: Kind | None = None
    agent: str = ""
    tool: str = ""
    model: str = ""
    inputs: tuple[Any, ...] = ()
    outputs: tuple[Any, ...] = ()
    finish_reason: Any = None


# Names repeat from span to span.
_masked = lru_cache(maxsize=1024)(masked)


def short(value: str, length: int = MAX_ID + 1) -> str:
    """Masked, and by default cut just past the longest name, as a span's names go to all its children."""
    return _masked(value[: length + LONGEST_CREDENTIAL])[:length]


def text(attributes: Mapping[str, Any], *names: str) -> str:
    found = (attributes.get(name) for name in names)
    return next((short(value) for value in found if value and isinstance(value, str)), "")


def mapping(value: Any) -> dict[str, Any]:
    return found if isinstance(found := parsed(value), dict) else {}


def _all(attributes: Mapping[str, Any], *names: str) -> tuple[Any, ...]:
    return tuple(attributes[name] for name in names if attributes.get(name) is not None)


def _first(attributes: Mapping[str, Any], *names: str) -> Any:
    return next(iter(_all(attributes, *names)), None)


def _kind(attributes: Mapping[str, Any], name: str) -> Kind | None:
    return _KINDS.get(text(attributes, name).strip('"').lower())


def indexed(attributes: Mapping[str, Any], prefix: str, inner: str = "") -> list[dict[str, Any]]:
    """The list that was flattened to `<prefix>0.<inner>role`, `<prefix>1.<inner>role` and so on."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (found := _INDEXED.fullmatch(key, len(prefix))):
            items.setdefault(int(found[1]), {})[found[2].removeprefix(inner)] = value
    return [items[index] for index in sorted(items)]


def _flat_messages(attributes: Mapping[str, Any], prefix: str, role: str) -> list[dict[str, Any]] | None:
    messages = indexed(attributes, prefix, "message.")
    for message in messages:
        message.setdefault("role", role)
        message["tool_calls"] = any(key.startswith(("tool_calls.", "function_call")) for key in message)
        message["contents"] = indexed(message, "contents.", "message_content.") or None
    return messages or None


def _flat_prompt(span: RawSpan, prefix: str) -> list[dict[str, Any]] | None:
    """None where a limit on attributes may have cost a long chat its newest messages."""
    messages = _flat_messages(span.attributes, prefix, "user")
    has_first = span.lost_attributes and any(key.startswith(f"{prefix}0.") for key in span.attributes)
    return None if has_first and len(messages or ()) >= LONG_CHAT else messages


def gen_ai(span: RawSpan) -> Reading:
    """OpenTelemetry's own, with content in attributes, in events, or flattened as OpenLLMetry had it."""
    found = dict(span.attributes)
    asked, choices = [], []
    for name, _, fields in span.events:
        if name == "gen_ai.user.message":
            asked.append({"role": "user", "content": parsed(fields.get("content"))})
        elif name == "gen_ai.choice":
            said = parsed(fields.get("message"))
            is_message = isinstance(said, dict) and said.keys() & {"role", "content", "tool_calls"}
            said = said if is_message else {"content": said} if said or said == "" else {}
            choices.append({"role": "assistant", "finish_reason": fields.get("finish_reason")} | said)
        elif name.startswith(("gen_ai.client.", "gen_ai.content.")):
            found = fields | found
    kind, agent = _kind(found, "gen_ai.operation.name"), text(found, "gen_ai.agent.name")
    # LiteLLM writes its model call onto the span that was open, operation and all.
    if kind in ("agent", "model") and span.name.startswith("invoke_agent"):
        kind, agent = "agent", agent or span.name.removeprefix("invoke_agent").strip()
    if kind is None and "gen_ai.operation.name" not in found and "gen_ai.tool.name" in found:
        kind = "tool"
    if kind == "tool":
        # On a tool's span, the events that elsewhere hold messages hold its arguments and result.
        told = {event.name: event.attributes for event in span.events}
        arguments, result = told.get("gen_ai.tool.message", {}), told.get("gen_ai.choice", {})
        found.setdefault("gen_ai.tool.call.arguments", arguments.get("content"))
        found.setdefault("gen_ai.tool.call.result", result.get("message"))
    return Reading(
        kind,
        agent,
        text(found, "gen_ai.tool.name"),
        text(found, "gen_ai.response.model", "gen_ai.request.model"),
        (
            found.get("gen_ai.retrieval.query.text") if kind == "retrieval" else None,
            *_all(found, "gen_ai.tool.call.arguments", "gen_ai.input.messages", "gen_ai.prompt"),
            _flat_prompt(span, "gen_ai.prompt."),
            asked or None,
        ),
        (
            found.get("gen_ai.retrieval.documents") if kind == "retrieval" else None,
            *_all(found, "gen_ai.tool.call.result", "gen_ai.output.messages", "gen_ai.completion"),
            _flat_messages(found, "gen_ai.completion.", "assistant"),
            *choices[:1],
        ),
        found.get("gen_ai.response.finish_reasons"),
    )


def pydantic_ai(span: RawSpan) -> Reading:
    found = span.attributes
    is_run = "agent_name" in found and "logfire.msg" in found
    result = parsed(found.get("final_result"))
    deferred = isinstance(result, dict) and "approvals" in result
    return Reading(
        "agent" if is_run else None,
        text(found, "agent_name") if is_run else "",
        model=text(found, "model_name"),
        inputs=_all(found, "tool_arguments", "pydantic_ai.all_messages", "all_messages_events", "events"),
        outputs=(
            result if deferred or result is None else {"structured_response": result},
            found.get("tool_response"),
            *(events[-1:] if isinstance(events := parsed(found.get("events")), list) else ()),
        ),
    )


def vercel(span: RawSpan) -> Reading:
    """The AI SDK's `ai.*` attributes, from before it took up the GenAI conventions."""
    found = span.attributes
    if not (operation := text(found, "ai.operationId")):
        return Reading()
    kind: Kind = "tool" if operation == "ai.toolCall" else "model" if ".do" in operation else "agent"
    reason = _first(found, "ai.response.finishReason", "ai.finishReason")
    said = _first(found, "ai.response.object", "ai.result.object", "ai.response.text", "ai.result.text")
    reply = {"role": "assistant", "content": said, "tool_calls": reason == "tool-calls"}
    return Reading(
        "aside" if "embed" in operation or "rerank" in operation else kind,
        text(found, "ai.telemetry.functionId"),
        text(found, "ai.toolCall.name"),
        text(found, "ai.response.model", "ai.model.id"),
        _all(found, "ai.toolCall.args", "ai.toolCall.input", "ai.prompt.messages", "ai.prompt"),
        (
            *_all(found, "ai.toolCall.result", "ai.toolCall.output"),
            reply if isinstance(said, str) or reply["tool_calls"] else said,
        ),
        reason,
    )


def google_adk(span: RawSpan) -> Reading:
    found = span.attributes
    named = re.fullmatch(r"agent_run \[(.+)\]", span.name)
    if "gcp.vertex.agent.tool_call_args" in found:
        return Reading(
            inputs=_all(found, "gcp.vertex.agent.tool_call_args"),
            outputs=_all(found, "gcp.vertex.agent.tool_response"),
        )
    return Reading(
        "agent" if named else "model" if span.name == "call_llm" else None,
        named[1] if named else "",
        inputs=_all(found, "gcp.vertex.agent.llm_request"),
        outputs=_all(found, "gcp.vertex.agent.llm_response"),
    )


def openinference(span: RawSpan) -> Reading:
    found = span.attributes
    kind, agent = _kind(found, "openinference.span.kind"), text(found, "agent.name")
    # The flattened messages may be only the first of a long chat's, while `input.value` has them all.
    whole = found.get("input.value")
    inputs = (conversation(whole), _flat_prompt(span, "llm.input_messages."), whole)
    if kind == "retrieval":
        documents = indexed(found, "retrieval.documents.", "document.")
        # An empty list leaves no attribute, so a span that recorded its query and nothing else found nothing.
        is_empty = whole not in (None, REDACTED) and not span.lost_attributes
        result = documents or found.get("output.value", [] if is_empty else None)
        return Reading(kind, agent, inputs=(whole,), outputs=(result,))
    if kind == "agent" and "tool.name" in found:
        # LangChain's instrumentation says AGENT of any span with "agent" in its name.
        kind = "tool"
    elif kind == "agent":
        agent = agent or text(found, "graph.node.id")
        # CrewAI names the agent and its task only in the result.
        match parsed(found.get("output.value")):
            case {"raw": _, "agent": str(role), "description": task}:
                agent, inputs = agent or short(role.strip()), (task, None, None)
    return Reading(
        kind,
        agent,
        text(found, "tool.name"),
        text(found, "llm.model_name"),
        inputs,
        (found.get("output.value"), _flat_messages(found, "llm.output_messages.", "assistant")),
        found.get("llm.finish_reason"),
    )


def openllmetry(span: RawSpan) -> Reading:
    found = span.attributes
    kind = _kind(found, "traceloop.span.kind") or _kind(found, "llm.request.type")
    entity = text(found, "traceloop.entity.name")
    return Reading(
        kind,
        entity if kind == "agent" else text(found, "traceloop.association.properties.lc_agent_name"),
        entity,
        inputs=_all(found, "traceloop.entity.input"),
        outputs=_all(found, "traceloop.entity.output"),
    )


def langsmith(span: RawSpan) -> Reading:
    """Its content is in `gen_ai.prompt` and `gen_ai.completion`."""
    return Reading(_kind(span.attributes, "langsmith.span.kind"))


def langfuse(span: RawSpan) -> Reading:
    found = span.attributes
    kind, output = _kind(found, "langfuse.observation.type"), found.get("langfuse.observation.output")
    # Before it had a type for tools, a LangChain tool was a span that returned a tool message.
    if kind == "chain" and "tool_call_id" in mapping(output):
        kind = "tool"
    return Reading(
        kind,
        model=text(found, "langfuse.observation.model.name"),
        inputs=_all(found, "langfuse.observation.input", "langfuse.trace.input"),
        outputs=(output, found.get("langfuse.trace.output")),
    )


# Where several describe one span, the earlier is believed.
CONVENTIONS: tuple[Callable[[RawSpan], Reading], ...] = (
    pydantic_ai,
    gen_ai,
    vercel,
    google_adk,
    openinference,
    openllmetry,
    langsmith,
    langfuse,
)
