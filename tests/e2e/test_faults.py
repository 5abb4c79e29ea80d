"""The short form of `make chaos`: several faults in one run, on two replicas of every worker."""

import asyncio
from dataclasses import replace

import pytest

from benchmarks.chaos import faults
from benchmarks.chaos.trial import Fault, Trial, check_undisturbed, problems
from metamesh_services.cli.wiring import WORKERS


async def strike(trial):
    (group,) = trial.groups
    await trial.add(group)
    await trial.remove(group, kill=True)
    await faults.kill_server("redis", down=0.5)(trial)
    await faults.kill_server("nats", down=0.5)(trial)


def garble(events, draw):
    return faults.with_bad_messages(draw.sample(events * 2, 2 * len(events)), draw)


@pytest.mark.timeout(400)
async def test_kills_repeats_and_bad_messages_change_nothing_that_is_counted_or_done():
    calm, storm = replace(faults.UNDISTURBED, seconds=5), Fault("storm", strike, garble, seconds=25, window=3)
    expected, result = await asyncio.gather(
        *(Trial(replace(f, groups=[WORKERS]), 1).run() for f in (calm, storm))
    )
    check_undisturbed(expected.ledger, 1)
    assert result.bad > 1000
    # How soon work resumes depends on the machine, so `make chaos` judges that.
    assert problems(storm, replace(result, resumed_in=0), expected.ledger) == []
