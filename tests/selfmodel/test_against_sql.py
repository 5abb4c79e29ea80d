"""The worker's confidence map against the same rules as one SQL query."""

import asyncio
import itertools
import sqlite3
from contextlib import closing

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from metamesh.events import Fact
from metamesh.events.base import epoch
from metamesh.events.cause import Delivery
from metamesh.questions.selfmodel import SelfModelRequest

NOW, DAY = 1_800_000_000, 86_400

# Worth and confidence are in millionths, so that SQLite's sums are exact too.
QUERY = """
WITH versions AS (
    SELECT *, row_number() OVER (PARTITION BY fact_id ORDER BY created DESC, sequence DESC) AS age
    FROM events WHERE fact_id IS NOT NULL
), totals AS (
    SELECT names.entity, count(fact_id) AS facts, sum(worth) AS worth, count(worth) AS worths,
           avg(confidence) AS confidence, max(created) AS newest, min(created) AS oldest
    FROM (SELECT DISTINCT entity FROM events) AS names
    LEFT JOIN versions ON versions.entity = names.entity AND age = 1 AND coalesce(valid_to > :now, true)
    GROUP BY names.entity
)
SELECT entity,
    (SELECT kind FROM events WHERE events.entity = totals.entity AND kind IS NOT NULL
     ORDER BY created DESC, sequence DESC LIMIT 1),
    CASE WHEN facts >= 10 AND worth > 700000 * worths THEN 'expert'
         WHEN facts >= 5 AND worth > 500000 * worths THEN 'familiar'
         WHEN facts >= 2 THEN 'aware' WHEN facts = 1 THEN 'minimal' ELSE 'blind' END,
    CASE WHEN newest >= :now - 7 * 86400 THEN 'current' WHEN newest >= :now - 30 * 86400 THEN 'recent'
         WHEN newest >= :now - 90 * 86400 THEN 'aging' ELSE 'stale' END,
    facts, worth / 1e6 / worths, confidence / 1e6, newest, oldest
FROM totals ORDER BY facts DESC, entity
"""
COUNTS = [0, 1, 2, 3, 4, 5, 6, 9, 10, 11]
WORTHS = [threshold + off for threshold in (500_000, 700_000) for off in (-1, 0, 1)]
TIMES = [NOW - days * DAY + off for days in (7, 30, 90) for off in (-1, 0, 1)]


def entity_facts(name, count, worth, newest, spread=100_000):
    """`count` facts whose mean worth is exactly `worth`."""
    worths = [worth - spread, worth + spread] * (count // 2) + [worth] * (count % 2)
    declared = (name, "service", None, None, None, NOW, None)
    return [declared] + [(name, None, f"{name}/{n}", w, None, newest - n, None) for n, w in enumerate(worths)]


EVERY_THRESHOLD = [
    row
    for number, (count, worth, newest) in enumerate(itertools.product(COUNTS, WORTHS, TIMES))
    for row in entity_facts(f"e{number}", count, worth, newest)
]
NAMES = ["a", "ab", "é {x}"]


@st.composite
def histories(draw):
    """Entities at the thresholds, and then events that replace, move and retire their facts."""
    one_of, rows = st.sampled_from, []
    for name in NAMES:
        shape = st.tuples(one_of(COUNTS), one_of(WORTHS), one_of(TIMES), st.integers(0, 299_999))
        rows += entity_facts(name, *draw(shape))
    later = st.tuples(
        one_of(NAMES),
        one_of([None, "file", "person"]),
        one_of([None, "new", *(f"{name}/{n}" for name in NAMES for n in (0, 1))]),
        one_of([None, 0, *WORTHS]),
        st.none() | st.integers(0, 1_000_000),
        one_of(TIMES),
        one_of([None, 0, NOW + DAY]),
    )
    return rows + draw(st.lists(later, max_size=8))


def by_sql(rows):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(
            "CREATE TABLE events (sequence, entity, kind, fact_id, worth, confidence, created, valid_to)"
        )
        database.execute("CREATE INDEX by_entity ON events (entity)")
        database.executemany(
            "INSERT INTO events VALUES (?,?,?,?,?,?,?,?)", [(n, *r) for n, r in enumerate(rows)]
        )
        return database.execute(QUERY, {"now": NOW}).fetchall()


async def by_worker(worker, agent, rows, order, batches):
    deliveries = []
    for sequence in order:
        entity, kind, fact_id, *millionths, created, valid_to = rows[sequence]
        worth, confidence = (None if value is None else value / 1e6 for value in millionths)
        fields = {
            "kind": kind,
            "fact_id": fact_id,
            "worth": worth,
            "confidence": confidence,
            "valid_to": valid_to,
        }
        deliveries.append(
            Delivery(Fact(agent_name=agent, entity=entity, **fields), str(sequence), created, sequence, NOW)
        )
    for first in range(batches):
        async with worker.turn():
            await worker.handle(deliveries[first::batches] + deliveries[:1])
    found = await worker.self_model(SelfModelRequest(agent_name=agent, aspect="coverage", limit=1000))
    return [
        (
            *list(dict(row).values())[:7],
            *(time and epoch(time) for time in (row.newest_fact, row.oldest_fact)),
        )
        for row in found.confidence_map
    ]


async def test_the_confidence_map_is_the_sql_query_in_whatever_order_facts_arrive(mesh):
    mesh.use_virtual_clock(NOW)
    (worker,) = (await mesh.start("selfmodel")).workers
    loop, agents = asyncio.get_running_loop(), map(str, itertools.count())

    @settings(max_examples=100)
    @example(EVERY_THRESHOLD, None, 3)
    @given(histories(), st.randoms(use_true_random=True), st.integers(1, 5))
    def agree(rows, random, batches):
        order = random.sample(range(len(rows)), len(rows)) if random else range(len(rows))
        work = by_worker(worker, next(agents), rows, order, batches)
        found = asyncio.run_coroutine_threadsafe(work, loop).result()
        assert found == [
            (*row[:5], *(pytest.approx(mean, abs=1e-12) for mean in row[5:7]), *row[7:])
            for row in by_sql(rows)
        ]

    await asyncio.to_thread(agree)
    reached = {row[2:4] for row in by_sql(EVERY_THRESHOLD)}
    assert len(reached) == 4 * 4 + 1
