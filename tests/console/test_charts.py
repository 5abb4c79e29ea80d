"""Charts show what the agent sent, at the times when it sent it. All data is simulated."""

import re

from playwright.async_api import expect

from tests.console.scenes import REFUSAL, replies, section, serve

DAY = 86_400
WORKERS = ("scorer", "watchdog", "recovery", "gateway")


async def lines(chart, kind="means"):
    """Each unbroken line of a chart, as its points' percentages from the left and from the bottom."""
    path = await chart.locator(f"path.{kind}").get_attribute("d")
    return [
        [(float(x), 100 - float(y)) for x, y in re.findall(r"([\d.]+) ([\d.]+)", line)]
        for line in path.split("M")[1:]
    ]


async def test_a_line_covers_only_the_times_at_which_the_agent_worked(mesh, page):
    url = await serve(mesh, *WORKERS, recovery={"fallback_model": "spare"})
    segmented = replies("segmented", 900, ago=9000)
    for n, output in enumerate(segmented):
        output["labels"] = {"topic": "abcde"[n % 5]}
        if n >= 750 and n % 5 == 0:
            output["output"] = REFUSAL
    await mesh.publish(
        *replies("backfilled", 240, ago=9 * DAY),
        *replies("backfilled", 60, ago=9 * DAY - 2400, output=REFUSAL),
        *replies(
            "resumed", 240, ago=9 * DAY, every=300, latency_ms=800, output_tokens=100, agent_version="v1"
        ),
        *replies("resumed", 240, ago=DAY, every=300, latency_ms=400, output_tokens=100, agent_version="v2"),
        *segmented,
    )
    await mesh.settle()
    detection = {"type": "detection", "kind": "signal_regression", "detector": "d", "severity": 1}
    await mesh.publish(detection | {"agent_name": "backfilled", "signal": "empty", "summary": "Today."})
    await mesh.settle()

    await page.goto(f"{url}/#/agent/backfilled?signal=refusal")
    chart = section(page, "Refusals over time")
    await expect(chart).to_contain_text("2 later actions not shown")  # A switch, and its end.
    rise = min(x for line in await lines(chart) for x, y in line if y > 0)
    assert 80 <= rise <= 92, "the refusals are the last fifth of its outputs"

    await page.goto(f"{url}/#/agent/resumed?signal=latency")
    drawn = await lines(section(page, "Latency over time"))
    assert (drawn[0][0][0], drawn[-1][-1][0]) == (0, 100)
    assert all(line[-1][0] < 11 or line[0][0] > 89 for line in drawn), "nothing crosses the idle week"
    await expect(page.get_by_role("button", name="Latency")).to_contain_text("400 ms typical")
    await expect(page.get_by_role("button", name="Output tokens")).to_have_text(
        "Output tokens100 typicalbaseline 100"
    )
    compared = section(page, "Versions").get_by_role("row").filter(has_text="Tokens")
    await expect(compared.locator("b")).to_have_text(["100", "100"])

    await page.goto(f"{url}/#/agent/segmented")
    chart = section(page, "Refusals over time")
    await expect(chart).to_contain_text(re.compile("topic = a.*Mean of the whole agent"))
    await expect(chart.locator(".mark.detection.major, .mark.action.major")).to_have_count(2)
    before = [y for line in await lines(chart, "context") for x, y in line if x < 50]
    assert set(before) == {0}


async def test_a_behaviour_shift_charts_the_features_that_its_summary_names(mesh, page):
    url = await serve(mesh, *WORKERS)
    steps = (
        "Let us check.\n" + "".join(f"{n}. It is not divisible by {n + 1}.\n" for n in range(1, 7)) + "[Yes]"
    )
    await mesh.publish(
        *replies("solver", 300, ago=4000, output=steps), *replies("solver", 30, ago=1000, output="[No]")
    )
    await mesh.settle()
    chart = section(page, "Before and after")
    figures = re.compile(
        r"about (\d+) characters to 4.*CharactersBefore\1After4.*Numbered stepsBefore6After0"
    )
    await page.goto(f"{url}/#/agent/solver")
    await expect(chart).to_contain_text(figures)
    await page.get_by_role("link", name="Examples and timeline").click()
    await expect(section(page, "Timeline")).to_be_visible()
    await expect(chart).to_contain_text(figures)


async def test_error_against_coverage_shows_what_each_target_costs_or_why_it_cannot(mesh, page):
    url = await serve(mesh, *WORKERS, scorer={"gate": {"max_error": 0.15}})
    # A quarter of the outputs at each level, and one in so many of them wrong.
    levels = [(0.99, 50), (0.9, 10), (0.8, 3), (0.6, 2)]
    for_agent, events = {"agent_name": "a"}, []
    for n in range(400):
        confidence, one_in = levels[n % 4]
        events += [
            for_agent | {"type": "output", "id": str(n), "output": {"answer": 1, "confidence": confidence}},
            for_agent | {"type": "outcome", "output_id": str(n), "correct": n // 4 % one_in > 0},
        ]
    await mesh.publish(*events, {"type": "confidence", "agent_name": "unjudged", "confidence": 0.8})
    await mesh.settle()
    await page.goto(f"{url}/#/agent/a")
    card = section(page, "Error against coverage")
    await expect(card).to_contain_text("at most 15% of presented answers are wrong")
    await expect(card.locator("circle")).to_have_count(4)
    await expect(card.get_by_role("row").filter(has_text="15%")).to_have_text("15%0.9050%")

    unsure = for_agent | {"type": "output", "output": {"answer": 1, "confidence": 0.2}}
    await mesh.publish(*[unsure] * 60)
    await expect(card).to_contain_text("The agent has changed, so its earlier outcomes no longer count")
    await page.goto(f"{url}/#/agent/unjudged")
    await expect(card).to_contain_text("This chart needs outcomes")
