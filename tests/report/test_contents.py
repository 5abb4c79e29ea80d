"""From rollups to a report, and to its Markdown and HTML, with no servers."""

from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from metamesh.events.base import moment
from metamesh.questions.rollups import AgentRollups, PastIncident
from metamesh.questions.watchdog import Release
from metamesh.runtime.settings import DAY, HOUR
from metamesh_services.gateway.report.assembly import Assembly
from metamesh_services.gateway.report.charts import chart
from metamesh_services.gateway.report.figures import Period, days_in
from metamesh_services.gateway.report.rendering import as_html, as_markdown

WEEK = Period(last=20_013, length=7)
MONDAY, MONDAY_BEFORE = WEEK.first, WEEK.days_before[0]


def rollups(name, days, **more):
    first_seen = {measure: day for day in sorted(days, reverse=True) for measure in days[day]}
    return AgentRollups(agent_name=name, days=days, first_seen=first_seen, **more)


def report_of(work=(), incidents=(), issues=(), period=WEEK, unavailable=None):
    assembly = Assembly(period)
    for worker, items in (("watchdog", work), ("recovery", incidents), ("critic", issues)):
        for item in items:
            assembly.take(worker, item)
    return assembly.report(None, unavailable or {})


def figure(report, name):
    return next(each for each in report.figures if each.name == name)


def incident(name, hour, hours=None, **fields):
    start = MONDAY * DAY + hour * HOUR
    end = {"resolved_at": moment(start + hours * HOUR), "seconds_to_recover": hours * HOUR} if hours else {}
    about = {"incident_id": f"{name}-1", "agents": [name], "kind": "signal_regression", "summary": "It fell."}
    state = "resolved" if hours else "escalated"
    return PastIncident(**about | end | fields, state=state, detected_at=moment(start))


def test_a_day_with_no_data_is_missing_and_no_line_crosses_it():
    days = {
        MONDAY + n: {"outputs": (10, 0), "accuracy": (10, right)} for n, right in ((0, 9), (1, 0), (4, 8))
    }
    report = report_of([rollups("a", days)])
    assert figure(report, "outputs").days == [10, 10, None, None, 10, None, None]
    assert figure(report, "accuracy").days == [0.9, 0.0, None, None, 0.8, None, None]
    drawn = chart(report, figure(report, "accuracy"), None)
    assert drawn.lines == [(drawn.columns[0], drawn.columns[1])]
    assert "cost" not in [each.name for each in report.figures]


def test_the_fleets_means_weigh_each_value_alike_and_pool_no_protocols():
    busy = rollups(
        "busy", {MONDAY: {"accuracy": (90, 90), "confidence:logprobs": (9, 8.1), "confidences": (9, 0)}}
    )
    quiet = rollups(
        "quiet", {MONDAY: {"accuracy": (10, 0), "confidence:verbal": (1, 0.2), "outputs": (1, 0)}}
    )
    assert {each.name: each.value for each in report_of([busy, quiet]).figures} == {
        "outputs": 10,
        "accuracy": 0.9,
        "faults": 0,
        "confidence:logprobs": 0.9,
        "confidence:verbal": 0.2,
    }


def test_totals_are_compared_only_over_equal_times():
    days = {day: {"outputs": (100, 0)} for day in range(MONDAY_BEFORE, WEEK.last)}
    days[WEEK.last] = {"outputs": (30, 0)}
    assert figure(report_of([rollups("a", days)]), "outputs").change == -0.1
    assert figure(report_of([rollups("a", days)], period=WEEK._replace(is_over=False)), "outputs").change == 0
    del days[MONDAY_BEFORE]
    newcomer = figure(report_of([rollups("a", days)]), "outputs")
    assert (newcomer.before, newcomer.change) == (600, None)


@pytest.mark.parametrize(("graded", "trend"), [(30, None), (300, "down")])
def test_a_fall_is_a_trend_only_when_it_is_more_than_chance(graded, trend):
    days = {MONDAY_BEFORE: {"accuracy": (graded, 0.9 * graded)}, MONDAY: {"accuracy": (graded, 0.8 * graded)}}
    accuracy = figure(report_of([rollups("a", days)]), "accuracy")
    assert (accuracy.change, accuracy.trend) == (-0.1, trend)


def test_a_fault_is_from_the_start_only_if_it_was_never_a_change():
    first = {"outputs": (100, 9), "fault:truncated": (8, 0), "fault:refusal": (1, 0)}
    later = first | {"fault:refusal": (50, 0), "fault:empty": (3, 0), "fault:canned": (1, 0)}
    issues = {MONDAY: {"high\nleaked_credential\nA key": (1, 0), "medium\nleaked_credential\nA key": (1, 0)}}
    report = report_of(
        [rollups("a", {MONDAY_BEFORE: first, MONDAY: later})],
        [rollups("a", {}, incidents=[incident("a", 1, signal="refusal")])],
        [rollups("a", issues)],
    )
    assert [(e.kind, e.severity, e.share, e.share_before, e.is_from_start) for e in report.recurring] == [
        ("refusal", None, 0.5, 0.01, False),
        ("truncated", None, 0.08, 0.08, True),
        ("empty", None, 0.03, 0, False),
        ("leaked_credential", "high", 0.02, 0, False),
    ]


@pytest.mark.parametrize(
    ("hours", "state", "seconds"), [(4, "resolved", 5 * HOUR), (None, "escalated", None)]
)
def test_a_fleet_incident_lasts_until_its_last_member_recovers(hours, state, seconds):
    members = [incident("a", 1, 2, fleet_incident_id="f"), incident("b", 2, hours, fleet_incident_id="f")]
    counted = {MONDAY: {"incidents": (1, 0)}}
    report = report_of(incidents=[rollups(each.agents[0], counted, incidents=[each]) for each in members])
    (whole,) = report.incidents
    assert (whole.agents, whole.state, whole.seconds_to_recover) == (["a", "b"], state, seconds)
    assert report.totals["incidents"] == 1


def test_a_worker_that_is_down_leaves_its_sections_unknown_and_not_empty():
    markdown = as_markdown(report_of(unavailable={"recovery": "the recovery worker is not running"}))
    assert "## Incidents\n\nIncomplete: the recovery worker is not running.\n\n## Actions" in markdown
    assert "## Releases\n\nNone in this period." in markdown


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize(
    "render",
    [
        as_html,
        lambda report: as_html(report, for_console=True),
        lambda report: MarkdownIt().enable(["table", "strikethrough"]).render(as_markdown(report)),
    ],
    ids=["file", "console", "markdown"],
)
def test_an_agents_text_stays_text(render):
    def page(text):
        release = Release(agent_version=text, time=moment(MONDAY * DAY), summary=text, changes=[text])
        work = rollups(text, {MONDAY: {"outputs": (9, 0), f"score:{text}": (9, 3)}}, releases=[release])
        incidents = rollups(text, {}, incidents=[incident(text, 1, 1, summary=text, ending=text)])
        return Parsed(
            render(report_of([work], [incidents], [rollups(text, {MONDAY: {f"low\nk\n{text}": (2, 0)}})]))
        )

    text = '" x="<i>&lt;</i> | ![a](b) *c* _d_ `e` ~~f~~ \\'
    hostile = page(f"{text}\n# g\x1b[2J\u202e")
    assert hostile.tags == page("plain").tags
    assert "".join(hostile.texts).count(text + "\\n# g\\x1b[2J\\u202e") >= 10


@pytest.mark.parametrize("since", ["0d", "91d", "12h", "-1", "nan", "inf", "week", ""])
def test_a_period_is_whole_days_up_to_ninety(since):
    with pytest.raises(ValueError, match="expected"):
        days_in(since)
