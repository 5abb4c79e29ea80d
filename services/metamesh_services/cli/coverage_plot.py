"""Error against coverage, drawn in text: what each `max_error` would cost an agent."""

from collections.abc import Sequence

from metamesh.questions.scorer import CalibrationRow, Promise
from metamesh_services.cli.terminal import counted, heading, say, text
from metamesh_services.cli.views import more

WIDTH, PLOTS = 41, 5
# Each line of the plot is the first of these that fits the worst error in `LINES`.
STEPS, LINES = (0.01, 0.02, 0.05, 0.1, 0.2), 6
# Fewer outcomes than this draw only noise.
ENOUGH = 20


def show_error_by_coverage(rows: Sequence[CalibrationRow]) -> None:
    rows = [row for row in rows if row.gate_outcomes >= ENOUGH or row.promise]
    if rows:
        heading("Error against coverage (● a threshold)")
    for row in rows[:PLOTS]:
        since = " since it last changed" if row.gate_outcomes < row.window else ""
        about = [row.protocol_name, row.model, counted(row.gate_outcomes, "outcome") + since]
        say(text(row.agent_name, "bold cyan"), text(", ".join(filter(None, about)), "dim"))
        if row.gate_outcomes >= ENOUGH:
            for line in plot(row):
                say(line)
            costs = (f"{cost.max_error * 100:g}% → {cost.coverage:.0%}" for cost in row.target_costs)
            say("  max_error → presented:", ", ".join(costs))
        if row.promise:
            say(f"  Its max_error of {row.promise.max_error * 100:g}%", _standing(row.promise))
    more(PLOTS, len(rows))


def plot(row: CalibrationRow) -> list[str]:
    worst = max(point.error for point in row.error_by_coverage)
    step = next(step for step in STEPS if worst <= step * LINES)
    grid = [[" "] * WIDTH for _ in range(round(worst / step) + 1)]
    for point in row.error_by_coverage:
        grid[round(point.error / step)][round(point.coverage * (WIDTH - 1))] = "●"
    lines = [f"  {level * step:>4.0%} ┤{''.join(cells).rstrip()}" for level, cells in enumerate(grid)]
    half = WIDTH // 2
    return [
        *reversed(lines),
        f"  wrong└{'─' * WIDTH}",
        f"        {'0%':<{half - 1}}{'50%':<{half - 2}}100% presented",
    ]


def _standing(promise: Promise) -> str:
    if promise.threshold is not None:
        return f"is promised, from a confidence of {promise.threshold:g}."
    if promise.outcomes_lacking is None:
        return "is out of reach at these error rates, so nothing is presented."
    why = "was withdrawn by a change" if promise.state == "withdrawn" else "is not promised yet"
    return f"{why}: nothing is presented for about {counted(promise.outcomes_lacking, 'more outcome')}."
