"""An ordinary four weeks for seven agents: recorded answers, on a simulated calendar.

A release goes to every agent but `quiet` on days 1, 3, 8, 10, 15, 17, 22 and 24. One output in ten has an
outcome. Each output's `grade`, which the mesh ignores, is what a judge would say of it.

Five things go wrong:
- day 16, for two hours: the provider fails 70% of all calls.
- days 22 to 24: `support`'s release is worse.
- from day 19: `quiet`, with 30 outputs a day, silently gets a worse model.
- from day 14: `rag`'s index goes stale, and its answers slowly go wrong.
- all month: `supervisor`'s prompts grow to three times their size.

The rest is noise: `support` gains a sign-off and a greeting, `extractor` renames a key, `analyst` gets a
better model, and every afternoon is slower.
"""

import collections
import json
import math
import random
import time

RELEASES = [day + 10 / 24 for day in (1, 3, 8, 10, 15, 17, 22, 24)]
MODELS = {
    "chat": "Qwen1.5-72B-Chat",
    "worse_chat": "gemma-7b-it",
    "strong": "gpt-4o-2024-08-06",
    "middling": "gpt-4o-mini-2024-07-18",
    "weak": "gpt-3.5-turbo-0125",
    "tools": "gpt-4o-2024-05-13",
}
TOPICS = ["vpn", "leave", "expenses", "laptops", "payroll", "travel"]


def month(answers, runs, seed=0, models=MODELS):
    """The events, and the time at which day 0 began."""
    rnd, events, start, pools = (
        random.Random(seed),
        [],
        (time.time() // 86400 - 29) * 86400,
        collections.defaultdict(list),
    )
    for row in answers:
        if not row.get("truncated"):
            pools[row["category"], row["model"]].append(row)
    runs = [run for run in runs if run["model"] == models["tools"]]

    def pick(category, role):
        return rnd.choice(pools[category, models[role]])

    def support(day, version):
        row = pick("open_ended", "worse_chat" if version == 7 else "chat")
        text = (
            "Thanks for getting in touch!\n\n" * (version >= 4)
            + row["output"]
            + "\n\nIs there anything else I can help with?" * (version >= 2)
        )
        return {"output": text, "grade": (row["score"] - 1) / 9}

    def extractor(day, version):
        number, total = rnd.randint(1000, 99999), round(rnd.uniform(5, 9000), 2)
        return {
            "task": f"Extract the invoice: number {number}, total {total} EUR",
            "grade": rnd.random() < 0.96,
            "output": json.dumps(
                {"invoice": number, "total_amount" if version >= 4 else "total": total, "currency": "EUR"}
            ),
        }

    def rag(day, version):
        topic, n = rnd.choice(TOPICS), rnd.randint(1, 400)
        text = rnd.choice(
            [
                f"The {topic} handbook gives a limit of {rnd.randint(2, 60)} days",
                f"The {topic} policy asks for your manager's approval",
            ]
        )
        return {
            "task": f"What is the {topic} policy on item {n}?",
            "output": f"{text} [doc {n}].",
            "labels": {"topic": topic},
            "grade": rnd.random() > 0.07 + 0.4 * max(0, day - 14) / 14,
        }

    def ops(day, version):
        run = rnd.choice(runs)
        return {
            "task": run["task"],
            "output": run["output"] or "",
            "steps": run["steps"],
            "grade": run["success"],
        }

    def solved(row, **more):
        return dict(task=row["prompt"], output=row["output"], grade=bool(row["correct"]), **more)

    agents = {
        "support": (100, support),
        "extractor": (100, extractor),
        "rag": (100, rag),
        "ops": (30, ops),
        "analyst": (
            60,
            lambda day, version: solved(
                pick("crux", "strong" if version >= 3 else "middling"),
                model="large" if version >= 3 else "small",
            ),
        ),
        "quiet": (
            30,
            lambda day, version: solved(pick("crux", "weak" if day >= 19 else "strong"), agent_version="v0"),
        ),
        "supervisor": (
            50,
            lambda day, version: solved(
                pick("gsm", "strong"), input_tokens=int(6000 * 1.04**day * rnd.lognormvariate(0, 0.2))
            ),
        ),
    }
    for name, (daily, answer) in agents.items():
        hours = [
            24 * day + hour + rnd.random()
            for day in range(28)
            for hour in rnd.choices(range(24), [1 + 3 * (8 <= h < 19) for h in range(24)], k=daily)
        ]
        for i, hour in enumerate(sorted(hours)):
            day, at = hour / 24, start + hour * 3600
            made = answer(day, version := sum(day >= release for release in RELEASES))
            about = {
                "id": f"{name}#{i}",
                "agent_name": name,
                "run_id": f"{name}#{i}",
                "model": made.pop("model", "large"),
                "agent_version": made.pop("agent_version", f"v{version}"),
            }
            if 16 * 24 + 13 <= hour < 16 * 24 + 15 and rnd.random() < 0.7:
                events.append(dict(about, type="run_end", timestamp=at, success=False, error="429"))
                continue
            for n, step in enumerate(made.pop("steps", ())):
                events.append(
                    dict(
                        about,
                        type="step",
                        id=f"{name}#{i}.{n}",
                        index=n,
                        timestamp=at + n / 10,
                        **{k: step[k] for k in ("tool", "args", "observation", "error")},
                    )
                )
            latency = (
                2000
                * rnd.lognormvariate(0, 0.3)
                * (1 + 0.9 * max(0, math.sin((hour % 24 - 7) / 13 * math.pi)))
            )
            events.append(
                dict(
                    about,
                    type="output",
                    timestamp=at + 9,
                    latency_ms=round(latency),
                    output_tokens=len(made["output"]) // 4 + 1,
                    finish_reason="stop",
                    **made,
                )
            )
            events.append(dict(about, type="run_end", timestamp=at + 9.1, success=True))
            if rnd.random() < 0.1:
                judged = (
                    {"correct": made["grade"]}
                    if isinstance(made["grade"], bool)
                    else {"name": "helpful", "score": made["grade"]}
                )
                events.append(
                    dict(
                        type="outcome",
                        id=about["id"],
                        agent_name=name,
                        output_id=about["id"],
                        timestamp=at + 900,
                        **judged,
                    )
                )
    return sorted(events, key=lambda event: event["timestamp"]), start
