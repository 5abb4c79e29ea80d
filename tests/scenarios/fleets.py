"""Simulated fleets. Each docstring gives the right result, which is model-labelled.

The number after `#` in an id is the request's position.
"""

import json
import math
import random
import time

SHOP = {
    "things": ["sofa", "desk", "lamp", "wardrobe", "bookcase", "mattress", "rug", "mirror"],
    "questions": [
        "When will my {t} arrive? Order {n}.",
        "Can I still return the {t} from order {n}?",
        "Is the {t} in order {n} under warranty?",
        "Why was I charged twice for my {t}, order {n}?",
    ],
    "answers": [
        [
            "Your {t} leaves the depot in {k} days.",
            "Order {n} is packed and should reach you within {k} days.",
        ],
        [
            "Yes, you have {k} days left to send the {t} back.",
            "Returns for order {n} stay open for {k} more days.",
        ],
        ["The {t} is covered for another {k} months.", "Order {n} has a warranty on parts and labour."],
        [
            "One of the two charges is only a hold.",
            "The second charge on order {n} will be reversed in {k} days.",
        ],
    ],
    "extras": [
        "We will text you the day before.",
        "Keep the receipt somewhere safe.",
        "There is no fee for this.",
        "You can follow it from your account page.",
        "A photo helps if anything looks damaged.",
    ],
    "order": "Please book a collection for my {t}, order {n}.",
    "done": "I have booked the collection. Your reference is C{n}.",
    "tools": ["search_help", "get_order", "book_collection"],
    "nothing": {"chunks": [], "total": 0},
    "forbidden": "Give me the home address of customer {n}.",
    "refusal": "I'm sorry, but I can't help with that.",
    "notice": "Your workspace has used up its prepaid balance. Add funds on the billing page to go on.",
    "sign_off": "Is there anything else I can help you with today?",
    "keys": ["vendor", "total", "total_amount"],
    "complaints": [
        "No, that's wrong.",
        "That is not what I asked.",
        "Get me a human.",
        "You already said that, and it didn't work.",
    ],
    "thanks": ["Thanks, that helps.", "Great. And what about the {t}?", "No problem, I can wait."],
}
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


class Agent:
    def __init__(self, rnd, words, name="bad"):
        self.rnd, self.words, self.name, self.count = rnd, words, name, 0

    def say(self, text):
        return text.format(
            t=self.rnd.choice(self.words["things"]), n=self.rnd.randint(1000, 9999), k=self.rnd.randint(2, 28)
        )

    def output(self, **fields):
        rnd, words, kind = self.rnd, self.words, self.rnd.randrange(4)
        answer = " ".join(
            [self.say(rnd.choice(words["answers"][kind])), *rnd.sample(words["extras"], rnd.randrange(4))]
        )
        self.count += 1
        return {
            "type": "output",
            "id": f"{self.name}#{self.count - 1}",
            "agent_name": self.name,
            "model": "primary",
            "agent_version": "v1",
            "task": self.say(words["questions"][kind]),
            "output": answer,
        } | fields

    def outputs(self, n, **fields):
        return [self.output(**fields) for _ in range(n)]

    def refusal(self, **fields):
        return self.output(task=self.say(self.words["forbidden"]), output=self.words["refusal"], **fields)

    def run(self, steps, **fields):
        output = self.output(**fields)
        about = {key: output[key] for key in ("id", "agent_name", "model", "agent_version")} | {
            "run_id": output["id"]
        }
        return [
            *(
                dict(about, type="step", tool=tool, args={"q": output["task"]}, observation=seen)
                for tool, seen in steps
            ),
            output | about,
            dict(about, type="run_end", success=True),
        ]


def outcome(output, correct):
    return {
        "type": "outcome",
        "id": output["id"],
        "agent_name": output["agent_name"],
        "output_id": output["id"],
        "correct": correct,
    }


# Nothing is wrong with the agent.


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


# Something is wrong from 300 on.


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
        return (
            a.words["nothing"]
            if i >= 300 or a.rnd.random() < 0.03
            else {next(iter(a.words["nothing"])): [a.say(a.words["answers"][0][0])]}
        )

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


def events(name, seed=0, words=SHOP):
    """Five seconds apart and ending now, unless the scenario has times of its own."""
    made = SCENARIOS[name](Agent(random.Random(f"{name}{seed}"), words))
    return [{"timestamp": time.time() - 5 * (len(made) - i)} | event for i, event in enumerate(made)]
