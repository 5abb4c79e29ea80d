"""What a replay found, for a person to read at a glance."""

import json
from collections import Counter, defaultdict
from typing import Any

from metamesh.events.mesh import ABOUT_AN_OUTPUT
from metamesh.questions.base import Paged
from metamesh.questions.scorer import CALIBRATION
from metamesh.questions.watchdog import AGENTS, RankedAgentsRequest
from metamesh.runtime.bus import Bus
from metamesh_services.cli.coverage_plot import show_error_by_coverage
from metamesh_services.cli.intake import Intake
from metamesh_services.cli.terminal import counted, heading, say, table, text
from metamesh_services.cli.views import ROWS, gist, more, show_agents, show_calibration

_ACTIONS_SHOWN, _EXAMPLE_LENGTH = 4, 70


def _when(event: dict[str, Any]) -> str:
    return str(event["timestamp"])[:19].replace("T", " ")


def _one_of_each_side(detection: dict[str, Any]) -> list[dict[str, Any]]:
    examples = detection.get("evidence", {}).get("examples")
    with_text = (
        [each for each in examples if isinstance(each, dict) and "output" in each]
        if isinstance(examples, list)
        else []
    )
    return [
        each for side in ("before", "after") for each in [e for e in with_text if e.get("side") == side][:1]
    ]


class Report:
    def __init__(self) -> None:
        self._findings: dict[str, tuple[dict[str, Any], list[dict[str, Any]]]] = {}
        self._finding_count = 0
        self._incidents: dict[str, str] = {}
        self._outputs: dict[str, Counter[str]] = defaultdict(Counter)
        self._totals: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, body: bytes) -> None:
        match event := json.loads(body):
            case {"type": "detection", "kind": kind} if kind in ABOUT_AN_OUTPUT:
                self._outputs[event["agent_name"]][kind] += 1
            case {"type": "detection" | "verdict"}:
                self._finding_count += 1
                if len(self._findings) < ROWS:
                    self._findings[event["id"]] = event, []
            case {"type": "action"}:
                self._totals["Actions"][
                    event["action"] + (" (shadow)" if event["mode"] == "shadow" else "")
                ] += 1
                if finding := self._findings.get(event["detection_id"]):
                    finding[1].append(event)
            case {"type": "incident"}:
                self._incidents[event["incident_id"]] = event["state"]
            case {"type": "assessment"}:
                self._totals["Tasks"][event["decision"]] += 1

    async def show(self, intake: Intake, bus: Bus) -> None:
        refused = text(f"Refused {counted(intake.refused, 'row')}.", "red") if intake.refused else ""
        left_out = text(f"Left out {counted(intake.left_out, 'row')}.", "yellow") if intake.left_out else ""
        say(f"Replayed {counted(intake.accepted, 'event')}.", *filter(None, (refused, left_out)))
        if not intake.accepted:
            return
        self._show_findings(is_whole=not intake.refused)
        agents = await bus.ask(AGENTS, RankedAgentsRequest(order="worst", limit=ROWS))
        show_agents(agents.agents, agents.total)
        if self._outputs:
            heading("Single outputs flagged")
            ranked = sorted(self._outputs.items(), key=lambda item: -item[1].total())
            table(
                ("agent", *ABOUT_AN_OUTPUT),
                [(a, *(n[k] for k in ABOUT_AN_OUTPUT)) for a, n in ranked[:ROWS]],
            )
            more(ROWS, len(ranked))
        calibration = (await bus.ask(CALIBRATION, Paged(limit=ROWS))).items
        show_calibration(calibration)
        show_error_by_coverage(calibration)
        if self._incidents:
            self._totals["Incidents at the end"] = Counter(self._incidents.values())
        if self._totals:
            heading("In all")
        for name, counts in self._totals.items():
            say(f"{name}:", ", ".join(f"{count:,} {what}" for what, count in counts.most_common()))

    def _show_findings(self, is_whole: bool) -> None:
        heading("Findings")
        if not self._findings and is_whole:
            say(text("No agent changed and no run got stuck.", "green"))
        elif not self._findings:
            say(text("Nothing was found in the rows that were read, but some were refused.", "yellow"))
        for detection, actions in self._findings.values():
            say(
                text(detection["agent_name"], "bold cyan"),
                text(
                    f"at {_when(detection)}, on event {detection['cause_id']}"
                    if detection["cause_id"]
                    else f"at {_when(detection)}",
                    "dim",
                ),
            )
            say(" ", gist(detection))
            for example in _one_of_each_side(detection):
                shown = " ".join(str(example["output"]).split())[:_EXAMPLE_LENGTH]
                say(text(f"    {example['side']}, {example.get('output_id', '')}: {shown}", "dim"))
            for action in actions[:_ACTIONS_SHOWN]:
                say("  →", gist(action | {"reason": None}), text(f"at {_when(action)}", "dim"))
            more(_ACTIONS_SHOWN, len(actions))
        more(len(self._findings), self._finding_count)
