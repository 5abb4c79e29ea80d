from playwright.async_api import expect

from metamesh_services.cli.wiring import WORKERS


async def test_an_agents_page_shows_what_each_target_costs(mesh, page):
    url = await mesh.http(await mesh.start(*WORKERS, scorer={"gate": {"max_error": 0.15}}))
    # Simulated: a quarter of the outputs at each level, and one in so many of them wrong.
    levels = [(0.99, 50), (0.9, 10), (0.8, 3), (0.6, 2)]
    for_agent, events = {"agent_name": "a"}, []
    for n in range(400):
        confidence, one_in = levels[n % 4]
        events += [
            for_agent | {"type": "output", "id": str(n), "output": {"answer": 1, "confidence": confidence}},
            for_agent | {"type": "outcome", "output_id": str(n), "correct": n // 4 % one_in > 0},
        ]
    await mesh.publish(*events)
    await mesh.settle()
    await page.goto(f"{url}/#/agent/a")
    card = page.get_by_role("region", name="Error against coverage")
    await expect(card).to_contain_text("at most 15% of presented answers are wrong")
    await expect(card.locator("circle")).to_have_count(4)
    await expect(card.get_by_role("row").filter(has_text="15%")).to_have_text("15%0.9050%")
