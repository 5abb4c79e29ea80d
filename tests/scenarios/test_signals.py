"""Each simulated scenario of an agent's signals, through the real workers."""

import time

import pytest

from tests.scenarios import fleets
from tests.scenarios.playing import play
from tests.scenarios.results import RIGHT
from tests.scenarios.wordings import WORDINGS

# Forty agents take too long here. `benchmarks.scenarios` runs them, and every wording.
CASES = [(name, 0, number) for number, name in enumerate(RIGHT) if name != "half_refused"]
# Many users object in the same few words; a prompt's size lingers near the tolerance.
CASES += [("users_object", 118, 118), ("growing_prompts", 118, 118)]


@pytest.mark.parametrize(("name", "seed", "number"), CASES)
async def test_the_mesh_does_what_the_scenario_calls_for(mesh, name, seed, number):
    mesh.use_virtual_clock(time.time())
    host = await mesh.start("scorer", "watchdog", "recovery", recovery={"fallback_model": "spare"})
    played = await play(host, fleets.events(name, seed, WORDINGS[number % len(WORDINGS)]), batch=500)
    assert RIGHT[name](played), [each["summary"] for each in played.of("detection") + played.of("incident")]
