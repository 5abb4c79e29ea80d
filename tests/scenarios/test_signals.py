"""Each simulated scenario of an agent's signals, through the real workers."""

import time

import pytest

from tests.scenarios import fleets
from tests.scenarios.playing import play
from tests.scenarios.results import RIGHT
from tests.scenarios.wordings import WORDINGS


# Forty agents take too long here. `benchmarks.scenarios` runs them, and every wording.
@pytest.mark.parametrize(("number", "name"), [each for each in enumerate(RIGHT) if each[1] != "half_refused"])
async def test_the_mesh_does_what_the_scenario_calls_for(mesh, number, name):
    mesh.use_virtual_clock(time.time())
    host = await mesh.start("scorer", "watchdog", "recovery", recovery={"fallback_model": "spare"})
    played = await play(host, fleets.events(name, 0, WORDINGS[number % len(WORDINGS)]), batch=500)
    assert RIGHT[name](played), [each["summary"] for each in played.of("detection") + played.of("incident")]
