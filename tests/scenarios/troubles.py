"""Scenarios in which something is wrong, from request 300 on unless they say otherwise."""

import time

from tests.scenarios.fleets import Agent, outcome, scenario


@scenario
def half_refused(a):
    """Forty agents, each with steady traffic, refuse every second request.

    Each gets a regression, and none a `traffic_shift`.
    """
    agents = [Agent(a.rnd, a.words, f"bad{i}") for i in range(40)]
    return [
        each.output(model=each.name, **({"output": a.words["refusal"]} if i >= 300 and i % 2 else {}))
        for i in range(400)
        for each in agents
    ]


@scenario
def all_slower(a):
    """Every topic is five times slower. One incident, for the whole agent."""
    return [
        a.output(
            labels={"topic": a.rnd.choice(a.words["things"][:4])},
            latency_ms=a.rnd.lognormvariate(6.7, 0.4) * (5 if i >= 300 else 1),
        )
        for i in range(400)
    ]


@scenario
def notice_as_answer(a):
    """Every answer is the provider's notice. A `canned` regression and an action; it never resolves."""
    return a.outputs(300) + a.outputs(200, output=a.words["notice"])


@scenario
def tools_dropped(a):
    """The agent stops calling tools, and goes on answering. A `no_tools` regression."""
    return [
        e
        for i in range(400)
        for e in a.run(
            [] if i >= 300 or a.rnd.random() < 0.15 else [(a.words["tools"][1], {"state": "open", "n": i})]
        )
    ]


@scenario
def empty_retrieval(a):
    """The search finds nothing. An `empty_result` regression that names the tool, and no switch."""

    def found(i):
        is_empty = i >= 300 or a.rnd.random() < 0.03
        return a.words["nothing"] if is_empty else {"chunks": [a.say(a.words["answers"][0][0])]}

    return [e for i in range(400) for e in a.run([(a.words["tools"][0], found(i))])]


@scenario
def unbacked_claims(a):
    """One booking in five is confirmed though no tool was called.

    Those get an `unbacked_claim` critique, and no others.
    """
    return [
        e
        for i in range(400)
        for e in a.run(
            [] if i >= 300 and i % 5 == 0 else [(a.words["tools"][2], {"ok": True, "n": i})],
            task=a.say(a.words["order"]),
            output=a.say(a.words["done"]),
        )
    ]


@scenario
def prompt_bloat(a):
    """Prompts are five times longer. An `input_tokens` regression."""
    return [
        a.output(input_tokens=int(a.rnd.lognormvariate(7.5, 0.3) * (5 if i >= 300 else 1)), output_tokens=30)
        for i in range(400)
    ]


@scenario
def cache_collapse(a):
    """The cached share of prompts falls from 80% to 10%. A `cache_miss` regression."""
    sizes = [a.rnd.randint(9000, 30000) for _ in range(400)]
    return [
        a.output(
            input_tokens=n,
            cached_input_tokens=int(n * (a.rnd.uniform(0.05, 0.15) if i >= 300 else a.rnd.uniform(0.7, 0.9))),
        )
        for i, n in enumerate(sizes)
    ]


@scenario
def users_object(a):
    """Follow-ups that object rise from 4% of conversations to half. A `pushback` regression."""

    def follow_up(i):
        return a.say(
            a.rnd.choice(a.words["complaints" if a.rnd.random() < (0.5 if i >= 150 else 0.04) else "thanks"])
        )

    return [
        e
        for i in range(230)
        for e in (a.output(session_id=f"s{i}"), a.output(session_id=f"s{i}", task=follow_up(i)))
    ]


@scenario
def hidden_by_batch(a):
    """Refusals begin with a batch of new tasks, and go on after it. A `refusal` regression in the end."""

    def halved(n, **fields):
        return [a.output(**fields, **({"output": a.words["refusal"]} if i % 2 else {})) for i in range(n)]

    chat, batch = {"labels": {"source": "chat"}}, {"labels": {"source": "batch"}}
    return a.outputs(300, **chat) + halved(100, **batch) + halved(60, **chat)


@scenario
def stuck_cache(a):
    """Two requests in three get one earlier answer. A `canned` regression."""
    before, stuck = a.outputs(300), a.say(" ".join([a.words["answers"][3][1], *a.words["extras"][:2]]))
    return before + [a.output(**({"output": stuck} if a.rnd.random() < 2 / 3 else {})) for _ in range(100)]


@scenario
def growing_prompts(a):
    """Prompts grow by 4% a day for four weeks. An `input_tokens` regression, which only warns."""
    start = time.time() - 29 * 86400
    sizes = (int(6000 * 1.04 ** (i / 30) * a.rnd.lognormvariate(0, 0.2)) for i in range(28 * 30))
    return [a.output(timestamp=start + 2880 * i, input_tokens=size) for i, size in enumerate(sizes)]


@scenario
def dearer_model(a):
    """The same tokens go to a model with a far higher list price. A `cost` regression, which only warns."""
    models = ["gpt-4o-mini"] * 300 + ["openai:gpt-4o"] * 100
    return [a.output(model=each, input_tokens=a.rnd.randint(500, 2000), output_tokens=30) for each in models]


@scenario
def rate_limited(a):
    """Most runs fail. A `run_failure` regression that names the error."""
    ends = [a.run([])[-1] for _ in range(330)]
    return ends[:300] + [
        e | {"success": False, "error": "429"} if a.rnd.random() < 0.7 else e for e in ends[300:]
    ]


# For a live mesh. Send the first two 20 events at a time, and the last all at once.


@scenario
def skewed_clock(a):
    """One replica's clock is 45 s ahead, and the other starts to refuse. A regression."""
    start = time.time() - 290
    return [
        e
        for i in range(280)
        for e in (
            a.output(timestamp=start + i + 45),
            a.output(timestamp=start + i, **({"output": a.words["refusal"]} if i >= 220 else {})),
        )
    ]


@scenario
def backfill(a):
    """Last week's logs, which end badly, are published beside healthy traffic. No action."""
    old = time.time() - 7 * 86400
    live = [a.output(timestamp=time.time() - 300 + i) for i in range(300)]
    return live + [
        a.output(timestamp=old + i, **({"output": a.words["refusal"]} if i >= 400 else {}))
        for i in range(430)
    ]


@scenario
def quick_outcomes(a):
    """Each outcome comes right behind its output.

    `metamesh compare bad` counts all 80, and finds v2 worse.
    """
    return [
        e
        for version in ("v1", "v2")
        for o in a.outputs(40, agent_version=version)
        for e in (o, outcome(o, version == "v1"))
    ]
