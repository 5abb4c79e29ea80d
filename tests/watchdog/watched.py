"""One simulated agent, watched without servers but through the stored format."""

from random import Random

from metamesh.events import Confidence, Measurement, Outcome
from metamesh.events.cause import Delivery
from metamesh.questions.watchdog import AcceptRequest, HealthRequest
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.transaction import Transaction
from metamesh_services.watchdog import store
from metamesh_services.watchdog.accepting import accept
from metamesh_services.watchdog.periods import IssuedSwitch, Schedule
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.views.health import health
from metamesh_services.watchdog.views.rows import rows

START = 1_800_000_000.0
YEAR = 365 * 86_400

STRONG = {1.0: 45, 0.95: 35, 0.9: 15, 0.8: 5}
WEAK = {0.95: 20, 0.85: 50, 0.7: 20, 0.6: 10}
COCKY = {1.0: 70, 0.99: 30}
MODEST = {0.9: 30, 0.75: 50, 0.65: 20}


def draw(habit, count, seed=0):
    return Random(seed).choices(list(habit), list(habit.values()), k=count)


def results(accuracy, count, seed=0):
    random = Random(seed)
    return [random.random() < accuracy for _ in range(count)]


def faulty(fault, share, count, seed=0):
    return [{"faults": [fault] * has_fault} for has_fault in results(share, count, seed)]


class Watched:
    def __init__(self, **settings):
        self.settings = WatchdogSettings(**settings)
        self.hashes = {store.STATE: {}, store.TRACES: {}, store.HISTORY: {}}
        self.detections, self.clock, self.sequence = [], VirtualClock(START), 0

    def deliver(self, event, skew=0.0):
        """One second after the event before it."""
        self.sequence += 1
        self.clock.set_to(self.clock.now() + 1)
        now = self.clock.now()
        return Delivery(event, f"e{self.sequence}", now + skew, self.sequence, now + 0.01)

    def confidences(self, values, skew=0.0, ids=None, **fields):
        return [
            self.deliver(
                Confidence(agent_name="a", confidence=value, output_id=ids and ids[n], **fields), skew
            )
            for n, value in enumerate(values)
        ]

    def outcomes(self, correct, ids=None, **fields):
        field = "correct" if isinstance(correct[0], bool) else "score"
        return [
            self.deliver(Outcome(agent_name="a", output_id=ids[n] if ids else "?", **{field: each}, **fields))
            for n, each in enumerate(correct)
        ]

    def measurements(self, outputs, **fields):
        """Each of `outputs` is a measurement's own fields."""
        return [
            self.deliver(Measurement(**{"agent_name": "a", "output_id": f"o{self.sequence}"} | fields | each))
            for each in outputs
        ]

    def change(self, how):
        tx = Transaction("a", "", [])
        tx.loaded = {part: dict(fields) for part, fields in self.hashes.items()}
        agent = store.open_agent(tx.loaded, self.settings, self.clock)
        how(agent)
        store.save(tx, agent, self.clock.now())
        for command, key, *args in tx.writes:
            stored = self.hashes.get(key.removesuffix(":a"), {})
            if command == "HSET":
                stored.update(zip(args[::2], args[1::2], strict=True))
            for name in {"HDEL": args, "UNLINK": list(stored)}.get(command, ()):
                stored.pop(name, None)
        found = [report.detection for report in agent.watch.reports]
        self.detections += found
        return [detection.kind.value for detection in found]

    def take(self, batch):
        """Return the kinds of the detections that this batch raises."""
        if isinstance(batch[0].event, Confidence):
            return self.change(lambda agent: agent.take_confidences(batch))
        if isinstance(batch[0].event, Measurement):
            return self.change(lambda agent: agent.take_measurements(batch))
        return self.change(lambda agent: agent.take_outcomes(batch))

    def reply(self, outputs, **fields):
        """Return the signals that these outputs are found to have changed."""
        count = len(self.take(self.measurements(outputs, **fields)))
        return [detection.signal for detection in self.detections[len(self.detections) - count :]]

    def say(self, values, **fields):
        return self.take(self.confidences(values, **fields))

    def learn(self, correct, ids=None, **fields):
        return self.take(self.outcomes(correct, ids, **fields))

    def switch(self, model, seconds=10_000, applied=True):
        def issue(agent):
            now = self.clock.now() + 0.5
            agent.overview.schedule = agent.overview.schedule or Schedule()
            agent.overview.schedule.issue(
                IssuedSwitch(f"s{now}", model, now, now + seconds, now if applied else None)
            )

        self.change(issue)
        self.clock.set_to(self.clock.now() + 1)

    def accept(self, **options):
        request = AcceptRequest(agent_name="a", **options)
        self.change(lambda agent: accept(agent.state, request, self.clock.now()))

    @property
    def state(self):
        return store.load(self.hashes[store.STATE])

    @property
    def row(self):
        return rows("a", self.state, self.clock.now())[0]

    def health(self, kind="confidence_regression", **key):
        return health(self.state, HealthRequest(agent_name="a", kind=kind, **key), self.clock.now()).status
