"""Tables and lines that several commands print."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from metamesh.questions.scorer import CalibrationRow
from metamesh.questions.watchdog import AgentRow
from metamesh_services.cli.terminal import heading, say, state, table, text

# What fits on a screen; `--json` has the rest.
ROWS = 30
_GIST = 200
# A bin with fewer outcomes says little.
_BIN_OUTCOMES = 5


def more(shown: int, total: int) -> None:
    if total > shown:
        say(text(f"and {total - shown:,} more; --json lists them all", "dim"))


def show_agents(agents: Sequence[AgentRow], total: int) -> None:
    if not agents:
        return
    heading("Agents")
    table(
        ("agent", "protocol", "state", "events", "confidence", "baseline", "accuracy"),
        [
            (
                a.agent_name,
                a.protocol_name,
                state(a.state),
                a.events,
                a.confidence,
                a.baseline_confidence,
                a.accuracy,
            )
            for a in agents[:ROWS]
        ],
    )
    more(min(ROWS, len(agents)), total)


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
            return text(f"{event.get('kind')}: {event.get('summary')}", "red")
        case "action":
            model = params.get("model") if isinstance(params := event.get("params"), dict) else None
            target = f" to {model}" if model else ""
            shadow = " (shadow)" if event.get("mode") == "shadow" else ""
            reason = f": {event['reason']}" if event.get("reason") else ""
            return text(f"{event.get('action')}{target}{shadow}{reason}", "yellow")
        case "incident":
            return state(fields("state")) + text(f" {fields('kind')}: {fields('summary')}")
        case "confidence":
            return text(f"{event.get('confidence')} {fields('protocol_name', 'gate')}")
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
    )
    return text(fields(*names, "success", "entity", "topic", "hit"))
