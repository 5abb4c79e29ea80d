"""Tables and lines that several commands print."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from metamesh.questions.scorer import CalibrationRow
from metamesh.questions.watchdog import AgentRow, SeriesRow
from metamesh_services.cli.terminal import heading, say, state, table, text

# What fits on a screen; `--json` has the rest.
ROWS = 30
_GIST = 200
# A bin with fewer outcomes says little.
_BIN_OUTCOMES = 5


def more(shown: int, total: int) -> None:
    if total > shown:
        say(text(f"and {total - shown:,} more; --json lists them all", "dim"))


def _state(agent: AgentRow) -> Text:
    if agent.fallback:
        primary = "" if agent.state == "shifted" else f", primary {agent.state}"
        return text(f"on fallback {agent.fallback}{primary}", "yellow")
    if agent.state == "shifted" and agent.unwell and str(agent.unwell[0].kind).endswith("_regression"):
        return text("was regressed, rechecking", "yellow")
    is_unverified = agent.state == "shifted" and agent.question and agent.question.is_unverified
    return text("changed, unverified", "yellow") if is_unverified else state(agent.state)


def show_agents(agents: Sequence[AgentRow], total: int) -> None:
    if not agents:
        return
    heading("Agents")
    columns: dict[str, list[Any]] = {
        "agent": [a.agent_name for a in agents],
        "state": [_state(a) for a in agents],
        "events": [a.events for a in agents],
        "signals judged": [a.signals_watched for a in agents],
    }
    # Most agents state no confidence and get no outcomes.
    if any(a.baseline_confidence is not None for a in agents):
        columns["protocol"] = [a.protocol_name for a in agents]
        columns["confidence"] = [a.confidence for a in agents]
        columns["baseline"] = [a.baseline_confidence for a in agents]
    if any(a.accuracy is not None for a in agents):
        columns["accuracy"] = [a.accuracy for a in agents]
    table(tuple(columns), list(zip(*columns.values(), strict=True))[:ROWS])
    more(min(ROWS, len(agents)), total)
    if unwell := {(a.agent_name, s.signal, str(s.labels)): s for a in agents[:ROWS] for s in a.unwell}:
        heading("Signals that have changed")
        show_series([(name, series) for (name, _, _), series in unwell.items()])
    if asked := {a.agent_name: a.question for a in agents[:ROWS] if a.question and a.question.is_unverified}:
        heading("Open questions")
        for name, question in asked.items():
            say(text(f"{name}:", "cyan"), text(f"{question.summary} {question.settled_by}"))


def level(value: float | None, unit: str | None, signal: str = "") -> str | None:
    if value is None:
        return None
    if signal == "cost":
        return f"${value:,.2f}" if value >= 1 else "$" + f"{value:.6f}".rstrip("0").rstrip(".")
    return {"share": f"{value:.1%}", "score": f"{value:.2f}"}.get(
        unit or "", f"{value:,.4g}" if value < 1e4 else f"{value:,.0f}"
    )


def show_series(found: Sequence[tuple[str, SeriesRow]]) -> None:
    """Each after its agent's name."""
    rows = [
        (
            name,
            s.signal,
            ", ".join(f"{label}={value}" for label, value in (s.labels or {}).items()) or "all",
            state(s.state),
            level(s.recent, s.unit, s.signal),
            level(s.baseline, s.unit, s.signal),
            s.since and f"{s.since:%Y-%m-%d %H:%M}",
        )
        for name, s in found[:ROWS]
    ]
    table(("agent", "signal", "segment", "state", "lately", "baseline", "since (UTC)"), rows)
    more(ROWS, len(found))


def show_calibration(rows: Sequence[CalibrationRow]) -> None:
    if not rows:
        return
    heading("Calibration")
    table(
        ("agent", "protocol", "model", "outcomes", "claimed", "right", "ECE", "Brier", "AUROC"),
        [
            (
                r.agent_name,
                r.protocol_name,
                r.model,
                r.outcomes,
                r.mean_confidence,
                r.accuracy,
                r.ece,
                r.brier,
                r.auroc,
            )
            for r in rows[:ROWS]
        ],
    )
    more(ROWS, len(rows))
    heading("Reliability curves (claimed → right)")
    for row in rows[:ROWS]:
        bins = [b for b in row.reliability if b.count >= _BIN_OUTCOMES]
        curve = "  ".join(f"{b.confidence:.0%}→{b.accuracy:.0%} (n={b.count})" for b in bins)
        say(text(f"{row.agent_name}:", "cyan"), curve or "too few outcomes")
        if row.informative is False:
            say(text("  Its confidence tells nothing about whether it is right.", "yellow"))
        if row.unmatched_outcomes:
            say(text(f"  {row.unmatched_outcomes:,} outcomes found no output.", "yellow"))


def gist(event: Mapping[str, Any]) -> Text:
    """What an event says, in a line. It may be malformed, as anyone can publish."""

    def fields(*names: str) -> str:
        return " ".join(str(event[name])[:_GIST] for name in names if event.get(name) is not None)

    match event.get("type"):
        case "detection":
            is_named = event.get("kind") == "signal_regression" and event.get("signal")
            kind = f"{event.get('kind')} ({event['signal']})" if is_named else event.get("kind")
            return text(f"{kind}: {event.get('summary')}", "yellow" if kind == "traffic_shift" else "red")
        case "verdict":
            colour = {"worse": "red", "unknown": "yellow"}.get(str(event.get("verdict")), "green")
            return text(f"{event.get('verdict')}: {event.get('summary')}", colour)
        case "action":
            params = event["params"] if isinstance(event.get("params"), dict) else {}
            target = f" to {params['model'] or 'the primary'}" if "model" in params else ""
            if isinstance(share := params.get("share"), float):
                target += f" on {share:.0%} of traffic"
            shadow = " (shadow)" if event.get("mode") == "shadow" else ""
            reason = f": {event['reason']}" if event.get("reason") else ""
            return text(f"{event.get('action')}{target}{shadow}{reason}", "yellow")
        case "incident":
            return state(fields("state")) + text(f" {fields('kind')}: {fields('summary')}")
        case "confidence":
            return text(f"{event.get('confidence')} {fields('protocol_name', 'gate')}")
        case "measurement":
            return text(fields("output_id", "faults", "latency_ms", "tokens"))
        case "critique" if isinstance(issues := event.get("issues"), list):
            return text("; ".join(str(issue.get("summary")) for issue in issues if isinstance(issue, dict)))
    names = (
        "decision",
        "reason",
        "clarification",
        "text",
        "output",
        "tool",
        "status",
        "output_id",
        "correct",
        "name",
        "score",
    )
    return text(fields(*names, "success", "entity", "topic", "hit"))
