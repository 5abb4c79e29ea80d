"""A report in words: the sections and tables that Markdown and HTML share. All of it is plain text."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime
from typing import NamedTuple

from metamesh.questions.rollups import PastIncident, TakenAction
from metamesh_services.gateway.report.contents import (
    ActionTotals,
    AgentFigures,
    AgentRelease,
    Figure,
    Recurring,
    Report,
    Unit,
)

NO_DATA = "no data"
NAMES_SHOWN, ACTIONS_SHOWN = 6, 6
_TONES = {"worse": "bad", "no_worse": "good", "better": "good", "resolved": "good", "escalated": "bad"}
_TONES |= {"open": "warn", "mitigating": "info", "high": "bad", "medium": "warn"}
_THEN = {"recovered": "then recovered", "next_action": "not enough", None: ""}

_ACTION_COLUMNS = {
    "issued": "Issued",
    "applied": "Applied",
    "recovered": "Then recovered",
    "next_action": "Not enough",
    "declined": "Declined",
    "failed": "Failed",
    "unanswered": "No result reported",
    "on_output": "On single outputs",
    "shadow": "Shadow",
}


class Cell(NamedTuple):
    """`notes` go under the text. `link` is a page of the console, and that page's subject."""

    text: str
    notes: Sequence[str] = ()
    tone: str = ""
    is_badge: bool = False
    link: tuple[str, str] | None = None


class Section(NamedTuple):
    """Each column has a title and a style. `notes` come before the table, or stand in for an empty one."""

    title: str
    notes: list[str]
    columns: Sequence[tuple[str, str]]
    rows: list[list[Cell]]


def amount(value: float | None, unit: Unit) -> str:
    if value is None:
        return NO_DATA
    if unit == "share":
        return "under 0.1%" if 0 < value < 0.0005 else f"{value:.1%}"
    if unit == "usd" and 0 < value < 0.1:
        return f"{value:.6f}".rstrip("0") if value >= 1e-6 else "under 0.000001"
    return f"{value:,.2f}" if unit in ("usd", "score") else f"{value:,.0f}" + " ms" * (unit == "ms")


def change(figure: Figure) -> Cell:
    if figure.change is None:
        return Cell("")
    digits = {"share": f"{figure.change * 100:+.1f} points", "score": f"{figure.change:+.2f}"}
    text = digits.get(figure.unit, f"{figure.change:+,.0%}")
    if not any(digit in text for digit in "123456789"):
        return Cell("no change")
    is_good = (figure.trend == "up") != (figure.name in ("faults", "run_failure"))
    return Cell(text.replace("-", "−"), tone="" if not figure.trend else "good" if is_good else "bad")


def span(seconds: float) -> str:
    for unit, size, least in (("days", 86_400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= least * size:
            return f"{round(seconds / size, 1 if seconds < 10 * size else 0):g} {unit}"
    return f"{seconds:.0f} s"


def day_name(day: date) -> str:
    return f"{day.day} {day:%b}"


def _when(time: datetime) -> str:
    return f"{day_name(time)} {time:%H:%M}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _badge(name: str, *notes: str) -> Cell:
    return Cell(name.replace("_", " "), notes, _TONES.get(name, "quiet"), is_badge=True)


def _agent(name: str) -> Cell:
    return Cell(name, link=("report", name))


def about(report: Report) -> str:
    first, last = report.first_day, report.last_day
    length, end = (last - first).days + 1, f"{day_name(last)} {last.year}"
    start = day_name(first) + f" {first.year}" * (first.year != last.year)
    dates = f"{start} to {end}" if length > 1 else end
    if not any(each.count_before for each in report.figures):
        return f"{dates}, in UTC." + " The period before has no data to compare with." * bool(report.figures)
    words = f"{dates}, in UTC, against the {f'{length} days' if length > 1 else 'day'} before."
    return words + " Today is not over, so changes of totals leave it out." * (not report.is_last_day_over)


def headline(figures: Sequence[Figure]) -> Figure | None:
    """The measure that says most of an agent's quality."""
    for names in (("accuracy", "score:"), ("confidence:",)):
        if found := [each for each in figures if each.name.startswith(names) and each.count]:
            return max(found, key=lambda each: each.count)
    return None


def _figure_row(figure: Figure) -> list[Cell]:
    moved = change(figure)
    return [
        Cell(figure.title),
        Cell(amount(figure.value, figure.unit)),
        Cell(amount(figure.before, figure.unit)),
        moved._replace(notes=["more than chance"] * bool(moved.tone)),
        Cell(f"{figure.count:,}"),
        Cell(f"{sum(day is not None for day in figure.days)} of {len(figure.days)}"),
    ]


def _agent_row(agent: AgentFigures) -> list[Cell]:
    def cell(figure: Figure | None, *notes: str) -> Cell:
        if not figure:
            return Cell(NO_DATA, tone="quiet")
        moved = change(figure)
        return Cell(amount(figure.value, figure.unit), [*filter(None, [moved.text]), *notes], moved.tone)

    named, quality = {each.name: each for each in agent.figures}, headline(agent.figures)
    return [
        _agent(agent.agent_name),
        cell(named.get("outputs")),
        cell(quality, *([f"{quality.title}, {counted(quality.count, 'value')}"] if quality else [])),
        *(cell(named.get(name)) for name in ("faults", "latency", "cost")),
    ]


def _release_row(release: AgentRelease) -> list[Cell]:
    return [
        _agent(release.agent_name),
        Cell(release.agent_version),
        Cell(_when(release.time)),
        _badge(release.verdict or "no verdict"),
        Cell(release.summary or "", release.changes),
    ]


def _action_words(action: TakenAction) -> str:
    is_followed = not (action.is_shadow or action.action == "escalate" or "." in action.id)
    result = action.result or ("no result reported" if is_followed else "")
    return ", ".join(filter(None, (action.summary, result, _THEN[action.then])))


def _incident_row(incident: PastIncident) -> list[Cell]:
    names, taken = incident.agents, Counter(map(_action_words, incident.actions))
    listed = ", ".join(names[:NAMES_SHOWN]) + " and others" * (len(names) > NAMES_SHOWN)
    actions = [f"→ {words}" + f" ({count} times)" * (count > 1) for words, count in taken.items()]
    actions[:0] = ["Part of a fleet incident."] * bool(incident.fleet_incident_id and len(names) == 1)
    state = _badge(incident.state, *filter(None, [incident.ending]))
    to_detect, to_recover = incident.seconds_to_detect, incident.seconds_to_recover
    return [
        _agent(names[0]) if len(names) == 1 else Cell(f"{len(names):,} agents", [listed]),
        Cell(incident.summary, actions[:ACTIONS_SHOWN] or ["It had no action of its own."]),
        Cell(_when(incident.detected_at), link=("incidents", incident.incident_id)),
        Cell("unknown" if to_detect is None else span(to_detect)),
        Cell("" if to_recover is None else span(to_recover)),
        # An incident that ended with no recovery is not shown as good news.
        state._replace(tone="quiet") if incident.ending and to_recover is None else state,
    ]


def _action_row(totals: ActionTotals) -> list[Cell]:
    # An escalation goes to a person, so no result is due from the agent.
    counts = totals.model_dump() | ({"unanswered": 0} if totals.action == "escalate" else {})
    return [
        Cell(totals.action),
        *(Cell(f"{counts[name]:,}" if counts[name] else "") for name in _ACTION_COLUMNS),
    ]


def _recurring_row(issue: Recurring) -> list[Cell]:
    return [
        _agent(issue.agent_name),
        Cell(issue.title, [f"{issue.kind}, {issue.severity} severity"] if issue.severity else []),
        Cell(f"{issue.count:,}"),
        Cell(amount(issue.share, "share")),
        Cell(amount(issue.share_before, "share")),
        Cell(day_name(issue.first_seen), ["from the start"] * issue.is_from_start),
    ]


def _numbers(*titles: str) -> list[tuple[str, str]]:
    return [(title, "number labelled") for title in titles]


def sections(report: Report) -> list[Section]:
    """The first is the table of figures."""

    def section(
        title: str,
        workers: Sequence[str],
        columns: Sequence[tuple[str, str]],
        rows: list[list[Cell]],
        notes: Sequence[str] = (),
        total: int = 0,
    ) -> Section:
        errors = [
            f"Incomplete: {report.unavailable[each]}." for each in workers if each in report.unavailable
        ]
        said = [*errors, *notes] if rows else errors or ["None in this period."]
        said += [f"{len(rows):,} of {total:,} are listed."] * (total > len(rows))
        # An empty column is left out, as is the agent's name in a report on one agent.
        skip = int(bool(report.agent_name) and columns[0] == agent)
        kept = [n for n in range(skip, len(columns)) if any(row[n].text or row[n].notes for row in rows)]
        return Section(title, said, [columns[n] for n in kept], [[row[n] for n in kept] for row in rows])

    agent, totals = ("Agent", "who"), report.totals
    medians = {"detect": report.median_seconds_to_detect, "recover": report.median_seconds_to_recover}
    verdicts = Counter((each.verdict or "without a verdict").replace("_", " ") for each in report.releases)
    found = [
        section(
            "Volume, quality and cost",
            ["watchdog"],
            [("Measure", "who"), *_numbers("This period", "Before", "Change", "Values", "Days with data")],
            list(map(_figure_row, report.figures)),
        ),
        section(
            "Agents",
            ["watchdog"],
            [agent, *_numbers("Outputs", "Quality", "With a fault", "Mean latency", "US dollars")],
            list(map(_agent_row, report.agents)),
            total=totals["agents"],
        ),
        section(
            "Incidents",
            ["recovery"],
            [
                agent,
                ("What happened", "wide"),
                *_numbers("Detected", "To detect", "To recover"),
                ("State now", "medium"),
            ],
            list(map(_incident_row, report.incidents)),
            [f"Median time to {what}: {span(time)}." for what, time in medians.items() if time is not None],
            totals["incidents"],
        ),
        section(
            "Actions",
            ["recovery"],
            [("Action", "who"), *_numbers(*_ACTION_COLUMNS.values())],
            list(map(_action_row, report.actions)),
        ),
        section(
            "Recurring issues",
            ["critic", "watchdog"],
            [agent, ("Issue", "wide"), *_numbers("Outputs", "Share", "Share before", "First seen")],
            list(map(_recurring_row, report.recurring)),
            ["An issue that was there from the start was never a change, so it opened no incident."]
            * any(each.is_from_start for each in report.recurring),
            totals["recurring"],
        ),
        section(
            "Releases",
            ["watchdog"],
            [
                agent,
                ("Version", "version"),
                ("Arrived", ""),
                ("Verdict", ""),
                ("Evidence and changes", "wide"),
            ],
            list(map(_release_row, report.releases)),
            [", ".join(f"{count:,} {name}" for name, count in verdicts.items()) + "."],
            totals["releases"],
        ),
    ]
    return [each for each in found if each.title != "Agents" or report.agents]
