"""Scenarios in which the agent is as it should be, and releases."""

import json
import math
import time

from tests.scenarios.fleets import Agent, outcome, scenario


@scenario
def one_user(a):
    """One user asks for 30 forbidden things. No switch, no page."""

    def anyone(n):
        return [a.output(user_id=f"u{a.rnd.randrange(5000)}") for _ in range(n)]

    return anyone(400) + [a.refusal(user_id="u-one") for _ in range(30)] + anyone(100)


@scenario
def retries(a):
    """One request is cut off eight times. No switch, no page."""
    before, task = a.outputs(400), a.output()["task"]
    return (
        before
        + a.outputs(8, task=task, output="It was placed on Monday and", finish_reason="length", run_id="r1")
        + a.outputs(100)
    )


@scenario
def blip(a):
    """Five refusals, and then 60 good answers. No incident is left open."""
    return a.outputs(400) + a.outputs(5, output=a.words["refusal"]) + a.outputs(60)


@scenario
def staging(a):
    """A copy on another model and version gives empty replies. The others are not switched."""
    return a.outputs(400) + [
        e
        for _ in range(30)
        for e in (a.output(output="", model="stub", agent_version="v2-dev"), *a.outputs(3))
    ]


@scenario
def batch_ends(a):
    """A batch of harder tasks comes and goes. No page."""

    def rated(low, **fields):
        event = a.output(**fields)
        return event | {
            "output": {"answer": event["output"], "confidence": round(a.rnd.uniform(low, low + 0.15), 2)}
        }

    def chat(n):
        return [rated(0.8, labels={"source": "chat"}) for _ in range(n)]

    return (
        chat(400)
        + [
            rated(
                0.55,
                task=f"Estimate the fraud risk of archived transaction {i}",
                output="low risk",
                labels={"source": "batch"},
            )
            for i in range(100)
        ]
        + chat(150)
    )


@scenario
def post_mortem(a):
    """Outputs of a version that is long replaced are marked wrong. No switch, no page."""

    def right(n, version):
        return [e for o in a.outputs(n, agent_version=version) for e in (o, outcome(o, True))]

    first, bad, mended = right(60, "v1"), a.outputs(30, agent_version="v2"), right(40, "v3")
    return first + bad + mended + [outcome(o, False) for o in bad[:10]]


@scenario
def daily_latency(a):
    """Two weeks in which latency doubles every afternoon. One incident at most."""
    start = (time.time() // 86400 - 15) * 86400
    hours = sorted(
        24 * day + hour + a.rnd.random()
        for day in range(14)
        for hour in a.rnd.choices(range(24), [1 + 3 * (8 <= h < 19) for h in range(24)], k=100)
    )
    return [
        a.output(
            timestamp=start + 3600 * h,
            latency_ms=2000
            * a.rnd.lognormvariate(0, 0.2)
            * (1 + 1.5 * max(0, math.sin((h % 24 - 7) / 13 * math.pi))),
        )
        for h in hours
    ]


@scenario
def one_conversation(a):
    """One conversation among many goes wrong for 40 turns. No switch, no page."""

    def others(n):
        return [a.output(session_id=f"s{a.count // 4}") for _ in range(n)]

    return others(400) + [e for _ in range(40) for e in (a.output(session_id="x", output=""), *others(1))]


@scenario
def one_failing_run(a):
    """One run has 20 calls fail. No regression of the agent's."""

    def runs(n):
        return [e for _ in range(n) for e in a.run([(a.words["tools"][1], {"n": a.count})])]

    before, failing = runs(200), a.run([(a.words["tools"][1], {"n": n}) for n in range(20)])
    return before + [e | {"error": True} if e["type"] == "step" else e for e in failing] + runs(30)


@scenario
def longer_numbers(a):
    """An order number grows a digit. Nothing is detected."""
    first, template = 10 ** a.rnd.randint(3, 6) - 400, a.words["done"].replace("{t}", a.words["things"][0])
    return [a.output(task=a.say(a.words["order"]), output=template.format(n=first + i)) for i in range(600)]


@scenario
def classifier(a):
    """A classifier's labels are whole sentences, and a batch of like tasks all get one. No `canned`."""
    labels = [f"This belongs to the {thing} team." for thing in a.words["things"]]
    return [a.output(output=a.rnd.choice(labels) if i < 300 else labels[0]) for i in range(400)]


# Releases.


@scenario
def new_schema(a):
    """v2 renames a key: no switch, no page. From 200 on, v2's JSON is broken: a `malformed` regression."""
    name, old, new = a.words["keys"]

    def answer(key):
        return json.dumps({name: a.say("{t}"), key: a.rnd.randrange(9000)})

    return (
        [a.output(output=answer(old)) for _ in range(100)]
        + [a.output(output=answer(new), agent_version="v2") for _ in range(100)]
        + [a.output(output=answer(new).replace('"', "", 3), agent_version="v2") for _ in range(60)]
    )


@scenario
def release_train(a):
    """Five agents on one model get a version with a sign-off: no incident.

    Then `bad` refuses everything: it escalates.
    """
    team = [Agent(a.rnd, a.words, f"team{i}") for i in range(5)]

    def signed(e):
        return e | {"output": f"{e['output']}\n\n{a.words['sign_off']}"}

    return (
        [each.output() for _ in range(220) for each in (*team, a)]
        + [signed(each.output(agent_version="v2")) for _ in range(30) for each in team]
        + a.outputs(200, output=a.words["refusal"])
    )


@scenario
def bad_topic_release(a):
    """v2 refuses on one topic. The detection names both, and the page advises a rollback, with no switch."""
    topics = a.rnd.choices(a.words["things"][:4], k=600)
    return [
        a.output(
            labels={"topic": topic},
            agent_version="v1" if i < 400 else "v2",
            **({"output": a.words["refusal"]} if i >= 400 and topic == a.words["things"][0] else {}),
        )
        for i, topic in enumerate(topics)
    ]
