"""A simulated month through the real workers, with its grades as the judge: what is told, and what else.

No client follows the actions, and there is no fallback. A page is a request that a local webhook received.
"""

import argparse
import asyncio
import threading
from datetime import datetime
from pathlib import Path

from benchmarks import mesh
from benchmarks.data import rows
from benchmarks.judge import GRADES, RECORDED
from benchmarks.month_events import month
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.logs import configure_logs
from metamesh.runtime.settings import DAY
from tests.recovery.conftest import Pager
from tests.scenarios.playing import Played, play

TROUBLES = ("outage", "support", "quiet", "rag", "supervisor")


def trouble_of(agent: str | None, signal: str | None, day: float) -> str | None:
    """Which of the five an incident is about, if any."""
    if signal == "run_failure":
        return "outage" if 16.5 <= day < 17 else None
    if agent == "supervisor":
        return agent if signal in ("input_tokens", "cost") else None
    began = {"support": 22.4, "quiet": 19, "rag": 14}.get(agent or "")
    return agent if began and day >= began and signal != "latency" else None


async def run(events: list[mesh.Event], start: float) -> tuple[Played, list[mesh.Event]]:
    GRADES.update({each["id"]: float(each["grade"]) for each in events if "grade" in each})
    threading.Thread(target=(pager := Pager()).serve_forever, daemon=True).start()
    receiver = {"url": pager.url, "secret": "whsec_c2VjcmV0"}
    settings = {
        "judge": {"function": RECORDED},
        "recovery": {"receivers": {"default": receiver}},
    }
    try:
        async with mesh.running(
            ["scorer", "judge", "watchdog", "recovery"], VirtualClock(start), **settings
        ) as host:
            return await play(host, events, batch=20), pager.pages
    finally:
        pager.shutdown()


def report(played: Played, requests: list[mesh.Event], start: float) -> str:
    def day(stamp: str) -> float:
        return (datetime.fromisoformat(stamp).timestamp() - start) / DAY

    first = {each["incident_id"]: each for each in reversed(played.of("incident"))}
    about = {id: trouble_of(e["agent_name"], e["signal"], day(e["timestamp"])) for id, e in first.items()}
    pages = [each for each in requests if each["type"] == "incident.escalated"]
    paged = {
        name: [each for each in pages if about[each["incident_id"]] == name] for name in (*TROUBLES, None)
    }
    ends = {each["incident_id"]: day(each["timestamp"]) for each in played.of("incident", state="resolved")}
    lines = []
    for name in TROUBLES[:-1]:
        days = ", ".join(f"{day(each['updated_at']):.1f}" for each in paged[name])
        lines.append(f"  {name}: {len(paged[name])} pages, on day {days or 'none'}")
    lines[0] += (
        f"; resolved on day {max([ends.get(e['incident_id'], 99) for e in paged['outage']], default=0):.1f}"
    )
    lines[1] += f"; advises a rollback: {any('Roll back' in each['text'] for each in paged['support'])}"
    blamed = [each for each in played.of("detection", agent_name="rag") if each["release"]]
    lines[3] += f"; blames a release: {any('regression' in each['kind'] for each in blamed)}"
    lines.append(
        f"  supervisor: {list(about.values()).count('supervisor')} warnings, {len(paged['supervisor'])} pages"
    )
    others = [first[id] for id, name in about.items() if not name]
    lines.append(f"  other incidents: {len(others)}; other pages: {len(paged[None])}")
    lines += [f"    day {day(e['timestamp']):.1f}, {e['agent_name']}: {e['summary']}" for e in others]
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103, 104, 105])
    parser.add_argument("--verbose", action="store_true", help="show every verdict and change of an incident")
    arguments = parser.parse_args()
    configure_logs("error")
    answers, runs = (
        rows(arguments.data / f"behaviour/{name}.jsonl.gz") for name in ("answers", "agent_runs")
    )
    for seed in arguments.seeds:
        made, day_0 = month(answers, runs, seed)
        result, received = asyncio.run(run(made, day_0))
        print(f"seed {seed}\n{report(result, received, day_0)}", flush=True)
        for each in result.events if arguments.verbose else ():
            if each["type"] in ("incident", "verdict"):
                at = (datetime.fromisoformat(each["timestamp"]).timestamp() - day_0) / DAY
                print(f"      {at:.2f} {each['agent_name']} {each.get('state', '')} {each['summary']}")
