"""Which spans of a trace are runs, and which run each of the others belongs to."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from metamesh_services.gateway.traces.span import STEPS, Kind, Span

UNNAMED = "unknown_service"


@dataclass(slots=True, eq=False)
class Node:
    """A span in its tree. `settled` says that no span above it is still to come."""

    span: Span
    parent: "Node | None"
    top: Span
    kind: Kind
    settled: bool
    labels: dict[str, str]
    # The outermost session and user, as a framework may give each inner run a conversation of its own.
    who: dict[str, str]
    # The run that it is, or is part of.
    run: "Node | None" = None
    # Of a run: the spans whose words are its own, and every span that is part of it.
    voices: list[Span] = field(default_factory=list)
    parts: list[Span] = field(default_factory=list)


def agent_name(node: Node) -> str:
    span = node.span
    if span.agent or span.service:
        return unicodedata.normalize("NFC", span.agent or span.service)
    if node.run is node and span.kind != "model":
        return span.name or UNNAMED
    return node.top.name if node.top.name and node.top.kind not in ("model", *STEPS) else UNNAMED


def _tree(spans: Iterable[Span], final: bool) -> list[Node]:
    """Parents come before their children."""
    by_id = {span.span_id: span for span in spans}
    children: dict[str, list[Span]] = defaultdict(list)
    for span in by_id.values():
        children[span.parent_id].append(span)
    nodes: dict[str, Node] = {}
    # The tops first. Any span that is left after them is in a cycle of parents.
    for top in sorted(by_id.values(), key=lambda span: span.parent_id in by_id):
        settled = final or not top.parent_id
        stack = [Node(top, None, top, top.kind, settled, top.labels, top.who)]
        while stack:
            node = stack.pop()
            if nodes.setdefault(node.span.span_id, node) is node:
                below = children[node.span.span_id]
                stack += [
                    Node(each, node, top, each.kind, settled, node.labels | each.labels, each.who | node.who)
                    for each in below
                ]
    return list(nodes.values())


def _merge_agents(nodes: list[Node], published: Collection[str]) -> None:
    """Where agent spans nest around one run, keep one of them: that which was published, or says most."""
    above: dict[Node | None, Node | None] = {None: None}
    busy: set[Node | None] = set()
    inner: dict[Node, list[Span]] = defaultdict(list)
    for node in nodes:
        outer, span = above[node.parent], node.span
        if node.kind in ("model", "tool"):
            busy.add(outer)
        elif node.kind == "agent" and outer:
            says_more = outer.span.answer is not None or outer.span.agent != span.agent
            is_same = span.agent in ("", outer.span.agent) and span.span_id not in published
            if is_same and (says_more or outer.span.span_id in published):
                node.kind = "chain"
            else:
                inner[outer].append(span)
        # An agent that is called as a tool is a run of its own.
        above[node] = node if node.kind == "agent" else None if node.kind == "tool" else outer
    for outer, spans in inner.items():
        is_blank = not outer.span.agent and outer.span.answer is None
        is_wrapper = is_blank or all(span.agent == outer.span.agent for span in spans)
        if is_wrapper and outer not in busy and outer.span.span_id not in published:
            outer.kind = "other"


def _above(nodes: list[Node], found: Iterable[Node]) -> set[Node | None]:
    marked: set[Node | None] = {node.parent for node in found}
    for node in reversed(nodes):
        if node in marked:
            marked.add(node.parent)
    return marked


def place(spans: Iterable[Span], published: Collection[str], final: bool) -> list[Node]:
    """`published` holds the ids of spans that were taken for runs before. `final` says that no more come."""
    nodes = _tree(spans, final)
    _merge_agents(nodes, published)
    over_runs = _above(nodes, (n for n in nodes if n.kind == "agent" or n.span.span_id in published))
    over_work = _above(nodes, (node for node in nodes if node.kind in ("model", "tool")))
    over_answers = _above(nodes, (n for n in nodes if n.kind == "model" and n.span.span_id not in published))
    over_agents = _above(nodes, (node for node in nodes if node.kind == "agent"))
    # What stands between a span and its run: a model call, or something that speaks for itself.
    cover: dict[Node | None, Node | None] = {None: None}
    for node in nodes:
        span, covered = node.span, cover[node.parent]
        node.run = node.parent.run if node.parent else None
        is_free = node.settled and not node.run and not (covered and covered.kind in ("aside", "retrieval"))
        has_result = span.answer is not None or span.error
        has_work = node in over_answers or (node in over_work and node not in over_runs)
        if (
            node.kind == "agent"
            or span.span_id in published
            or (is_free and node.kind == "model")
            or (is_free and node.kind == "chain" and has_result and has_work and node not in over_agents)
        ):
            node.run, covered = node, None
        elif node.run:
            node.run.parts.append(span)
            node.run.who = span.who | node.run.who
            if span.kind == "model" and covered and covered.kind == "model":
                # Two instrumentations saw one call.
                covered.span.fill_from(span)
            elif span.kind in ("model", "agent") and not covered:
                node.run.voices.append(span)
        cover[node] = node if node.kind in ("model", "aside", *STEPS) else covered
    return nodes
