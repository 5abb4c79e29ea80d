"""One simulated agent, watched without servers but through the stored format."""

from random import Random
from types import SimpleNamespace

from metamesh.events import Confidence, Measurement, Outcome
from metamesh.events.cause import Answered, Delivery, label_mark
from metamesh.events.internal import SwitchReport
from metamesh.events.mesh import Detection, DetectionKind
from metamesh.questions.watchdog import AcceptRequest
from metamesh.runtime.clock import VirtualClock, mesh_time
from metamesh.runtime.pipeline.timers import Timers
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.store import Store
from metamesh_services.watchdog import observing
from metamesh_services.watchdog.detections.followed import Followed
from metamesh_services.watchdog.detections.health import condition
from metamesh_services.watchdog.diagnosis.accepting import accept
from metamesh_services.watchdog.diagnosis.periods import IssuedSwitch, Schedule
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.storage import codec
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
        self.hashes = {codec.STATE: {}, codec.HISTORY: {}}
        # What the scorer would remember of each output.
        self.outputs = {}
        self.detections, self.reports, self.clock, self.sequence = [], [], VirtualClock(START), 0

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
        tx = Transaction("a", Store("watchdog", SimpleNamespace(run=None), 0), Timers())
        tx.state = agent = self.state
        how(agent)
        codec.save(tx, self.clock.now())
        for command, key, *args in tx.writes:
            stored = self.hashes.get(key.split(":")[3], {})
            if command == "HSET":
                stored.update(zip(args[::2], args[1::2], strict=True))
            for name in args if command == "HDEL" else ():
                stored.pop(name, None)
        found = [each for each in agent.findings if type(each) is Detection and each.signal]
        self.detections += found
        self.reports += [each for each in agent.findings if type(each) is SwitchReport]
        return [detection.kind.value for detection in found]

    def take(self, batch):
        """Return the kinds of the detections that this batch raises."""
        return self.change(lambda agent: [self.give(agent, delivery) for delivery in batch])

    def give(self, agent, delivery):
        event, time = delivery.event, mesh_time(delivery.time, delivery.stored_at, self.clock)
        if isinstance(event, Outcome):
            delivery.output = self.outputs.get(event.output_id)
            return observing.take_outcome(agent, delivery, time, self.settings)
        if event.output_id:
            labels = b"".join(label_mark(*pair) for pair in (event.labels or {}).items())
            about = event.model, event.agent_version, getattr(event, "task_kind", None), labels
            self.outputs[event.output_id] = Answered(delivery.sequence, time, *about)
        return observing.take_output(agent, delivery, time, self.settings)

    def reply(self, outputs, **fields):
        """Return the signals that these outputs are found to have changed."""
        count = len(self.take(self.measurements(outputs, **fields)))
        return [detection.signal for detection in self.detections[len(self.detections) - count :]]

    def say(self, values, **fields):
        return self.take(self.confidences(values, **fields))

    def learn(self, correct, ids=None, **fields):
        return self.take(self.outcomes(correct, ids, **fields))

    def switch(self, model, seconds=10_000, applied=True, signal="confidence"):
        def issue(agent):
            now = self.clock.now() + 0.5
            agent.overview.schedule = agent.overview.schedule or Schedule()
            agent.overview.schedule.signal, agent.overview.schedule.primaries = signal, ["main"]
            agent.overview.schedule.issue(
                IssuedSwitch(f"s{now}", model, now, now + seconds, now if applied else None)
            )

        self.change(issue)
        self.clock.set_to(self.clock.now() + 1)

    @property
    def switch_status(self):
        return self.reports[-1].status if self.reports else "open"

    def accept(self, **options):
        request = AcceptRequest(agent_name="a", **options)
        self.change(lambda agent: accept(agent, request, self.clock.now()))

    @property
    def state(self):
        return codec.decode("a", self.hashes[codec.STATE])

    @property
    def row(self):
        return rows("a", self.state, self.clock.now())[0]

    def health(self, kind="confidence_regression", **key):
        return condition(self.state, Followed(DetectionKind(kind), **key), self.clock.now()).status
