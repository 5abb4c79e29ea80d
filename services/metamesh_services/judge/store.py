"""The judge's keys: the day's budget, and where each agent's latest steps are in the event stream."""

from metamesh.events import Step
from metamesh.events.cause import Delivery
from metamesh.events.codec import digest
from metamesh.runtime.database import Script
from metamesh.runtime.model import OverBudgetError
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.settings import DAY
from metamesh.runtime.store import Store

# A sorted set of `<hash of the run><sequence>`, scored by the sequence.
STEPS = "steps"
KEPT_STEPS, SEARCHED_STEPS, STEPS_SHOWN = 10_000, 2000, 30
# The steady sample and silent questions get these shares of the budget: all agents, and any one of them.
ROUTINE_SHARE, AGENT_SHARE = 0.5, 0.25

# KEYS: the day's counts. ARGV: their life, then pairs of a count's name and its limit.
_SPEND = Script("""#!lua
for i = 2, #ARGV, 2 do
  if tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or 0) + 1 > tonumber(ARGV[i + 1]) then return 0 end
end
for i = 2, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[i], 1) end
redis.call('EXPIRE', KEYS[1], ARGV[1])
return 1
""")


async def spend(store: Store, budget: int, agent_name: str, is_routine: bool, now: float) -> None:
    """Take one call from the day's budget, or raise `OverBudgetError`."""
    routine = ("routine", ROUTINE_SHARE * budget, digest(agent_name).hex(), AGENT_SHARE * budget)
    key = store.fleet_key(f"calls:{int(now // DAY)}")
    if not (await store.run([_SPEND([key], 2 * DAY, "all", budget, *routine * is_routine)]))[0]:
        raise OverBudgetError(f"the judge's daily budget of {budget:,} calls is spent")


def _mark(run_id: str) -> bytes:
    return digest(run_id)[:6]


def note_steps(tx: Transaction[None], steps: list[Delivery[Step]]) -> None:
    members = ((each.sequence, _mark(each.event.run_id) + b"%d" % each.sequence) for each in steps)
    tx.write_many("ZADD", STEPS, (value for member in members for value in member))
    tx.write("ZREMRANGEBYRANK", STEPS, 0, -KEPT_STEPS - 1)


async def steps_before(store: Store, agent_name: str, run_id: str, sequence: int) -> list[int] | None:
    """The sequences of a run's last steps up to an output. None if they may have been dropped."""
    key = store.key(agent_name, STEPS)
    found, size = await store.run(
        [("ZRANGE", key, sequence, 0, "BYSCORE", "REV", "LIMIT", 0, SEARCHED_STEPS), ("ZCARD", key)]
    )
    if size >= KEPT_STEPS and len(found) < STEPS_SHOWN:
        return None
    mark = _mark(run_id)
    return [int(member[len(mark) :]) for member in found if member.startswith(mark)][:STEPS_SHOWN][::-1]
