"""What each span is, and whose run it belongs to.

Children are exported before their parents, often in an earlier request, and the gateway keeps
nothing. So a span must be placed by what it says itself, helped by any ancestors that came with it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from metamesh.events.base import MAX_ID
from metamesh_services.gateway.otlp.content import parsed
from metamesh_services.gateway.otlp.wire import Span

Role = Literal["agent", "tool", "model", "other"]

_OPERATIONS: dict[str, Role] = {
    "invoke_agent": "agent",
    "execute_tool": "tool",
    "chat": "model",
    "generate_content": "model",
    "text_completion": "model",
}
_KINDS: dict[str, Role] = {"AGENT": "agent", "TOOL": "tool", "LLM": "model"}


class Placed(NamedTuple):
    """`owner` is the agent span: this one, an ancestor, or None if that is not in the request."""

    span: Span
    role: Role
    agent_name: str
    run_id: str
    owner: Span | None


def first_text(attributes: Mapping[str, Any], *names: str) -> str:
    """Cut just past the longest name, as one span's names are copied to all its children."""
    found = (attributes.get(name) for name in names)
    return next((value[: MAX_ID + 1] for value in found if value and isinstance(value, str)), "")


def _role_and_name(span: Span) -> tuple[Role, str]:
    attributes = span.attributes
    metadata = found if isinstance(found := parsed(attributes.get("metadata")), dict) else {}
    name = first_text(attributes, "gen_ai.agent.name", "agent.name") or first_text(metadata, "lc_agent_name")
    if role := _OPERATIONS.get(first_text(attributes, "gen_ai.operation.name")):
        if role == "agent" and span.name.startswith("invoke_agent "):
            name = name or span.name.removeprefix("invoke_agent ")[:MAX_ID]
        return role, name
    kind = first_text(attributes, "openinference.span.kind").upper()
    if kind not in ("AGENT", "CHAIN"):
        return _KINDS.get(kind, "other"), name
    # LangChain's instrumentation says AGENT of any span with "agent" in its name, and CHAIN of the rest.
    if kind == "AGENT" and "tool.name" in attributes:
        return "tool", name
    if node := metadata.get("langgraph_node"):
        return "agent" if node != span.name == metadata.get("lc_agent_name") else "other", name
    is_graph = span.name == "LangGraph" or metadata.get("ls_integration") in (
        "langchain_create_agent",
        "langgraph",
    )
    return "agent" if kind == "AGENT" or is_graph else "other", name


def _service(span: Span, role: Role) -> str:
    service = first_text(span.resource, "service.name") or "unknown_service"
    unnamed = service.startswith("unknown_service")
    return span.name[:MAX_ID] if unnamed and role == "agent" and span.name else service


def place(spans: Sequence[Span]) -> list[Placed]:
    by_id = {(span.trace_id, span.span_id): span for span in spans}
    said = {span: _role_and_name(span) for span in by_id.values()}
    owners: dict[Span, Placed | None] = {}
    runs: set[tuple[str, str]] = set()
    for span in sorted((span for span in said if said[span][0] == "agent"), key=lambda span: span.start):
        name = said[span][1] or _service(span, "agent")
        run_id = first_text(span.attributes, "gen_ai.agent.call.id") or span.trace_id
        # Several runs in one trace, taken as one, would look like a loop.
        if (name, run_id) in runs:
            run_id = f"{span.trace_id}-{span.span_id}"
        runs.add((name, run_id))
        owners[span] = Placed(span, "agent", name, run_id, span)

    def owner_of(span: Span | None) -> Placed | None:
        path = []
        while span is not None and span not in owners:
            # Marked on the way up, so that a cycle of parents ends.
            owners[span] = None
            path.append(span)
            span = by_id.get((span.trace_id, span.parent_id))
        found = None if span is None else owners[span]
        owners.update(dict.fromkeys(path, found))
        return found

    placed = []
    for span, (role, name) in said.items():
        owner = owner_of(span)
        if role == "model" and not span.parent_id:
            role = "agent"
        if owner and name in ("", owner.agent_name):
            placed.append(owner._replace(span=span, role=role))
        else:
            run_id = first_text(span.attributes, "gen_ai.agent.call.id") or span.trace_id
            placed.append(Placed(span, role, name or _service(span, role), run_id, None))
    return placed
