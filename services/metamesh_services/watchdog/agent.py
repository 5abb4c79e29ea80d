"""How one agent's events become observations."""

from zlib import crc32

from metamesh.events import Confidence, Measurement, Outcome
from metamesh.events.cause import Carried, Cause, Delivery
from metamesh.events.features import UNFAMILIAR
from metamesh.events.fleet import UNSPECIFIED_PROTOCOL, Measured
from metamesh.runtime.clock import Clock
from metamesh_services.watchdog.attribution import Attribution
from metamesh_services.watchdog.matching import Matcher
from metamesh_services.watchdog.series import Origin
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import CONFIDENCE, MISSING, Faults, Key, Presence
from metamesh_services.watchdog.state import State
from metamesh_services.watchdog.strata import TASK
from metamesh_services.watchdog.watch import Watch

_TOOLS = range(UNFAMILIAR + 1, 256)


class Agent:
    __slots__ = ("_attribution", "matcher", "overview", "state", "watch")

    def __init__(
        self, state: State, pages: dict[str, bytes], settings: WatchdogSettings, clock: Clock
    ) -> None:
        self.state, self.overview = state, state.overview
        self._attribution, self.watch = Attribution(state, clock), Watch(state, settings)
        self.matcher = Matcher(self._attribution, self.watch, pages)

    def take_confidences(self, deliveries: list[Delivery[Confidence]]) -> None:
        """A measurement that is `Carried` goes before its confidence, and tells it where it comes from."""
        state, overview, observe = self.state, self.overview, self.watch.observe
        measured: tuple[Confidence, Origin] | None = None
        for origin in self._attribution.in_order(deliveries):
            delivery = origin.source
            assert isinstance(delivery, Delivery)
            event: Confidence = delivery.event
            if type(delivery) is Carried and event.measurement:
                self._take_measured(event, event.measurement, origin)
                measured = event, origin
                continue
            protocol = event.protocol
            if not (state.get((CONFIDENCE.name, protocol, 0)) or self._has_room(delivery)):
                continue
            if measured and measured[0] is event:
                origin = measured[1]
            else:
                self._attribution.of_output(origin, event, event.metadata and event.metadata.get("task_kind"))
            # The scorer's own come with a measurement, which is indexed in their place.
            if (
                (overview.schedule or origin.tags or origin.version)
                and event.output_id
                and not event.cause_id
            ):
                self.matcher.take_output(event, event.output_id, 0, origin)
            if event.confidence is None:
                self._take_null(protocol, origin)
            else:
                overview.protocol = protocol
                if protocol in overview.with_nulls:
                    observe(Presence(protocol, False), origin)
            observe(event, origin)
        self.watch.finish()

    def _take_null(self, protocol: str, origin: Origin) -> None:
        """Nulls before a protocol's first value say nothing of it, and most never have one after."""
        state, overview = self.state, self.overview
        if not ((series := state.get((CONFIDENCE.name, protocol, 0))) and series.tracks):
            # A null that names no protocol is a gap in the one that last had a value.
            if protocol != UNSPECIFIED_PROTOCOL or overview.protocol is None:
                return
            protocol = overview.protocol
        if protocol not in overview.with_nulls:
            overview.with_nulls.append(protocol)
            for key, confidences in list(state.items(like=Key(CONFIDENCE.name, protocol))):
                state.opened[key._replace(signal=MISSING.name)] = confidences.without_failures(MISSING)
        self.watch.observe(Presence(protocol, True), origin)

    def _has_room(self, delivery: Delivery[Confidence]) -> bool:
        limit = self.watch.settings.protocols_per_agent
        if self.overview.members.get(CONFIDENCE.name, 0) < limit:
            return True
        delivery.refuse(
            f"a new protocol would pass the limit of {limit} for one agent (watchdog.protocols_per_agent)"
        )
        return False

    def take_measurements(self, deliveries: list[Delivery[Measurement]]) -> None:
        for origin in self._attribution.in_order(deliveries):
            assert isinstance(origin.source, Delivery)
            self._take_measured(origin.source.event, origin.source.event, origin)
        self.watch.finish()

    def _take_measured(self, event: Confidence | Measurement, measured: Measured, origin: Origin) -> None:
        self._attribution.of_output(origin, event, measured.task_kind)
        for fault in measured.faults:
            self.state.note_fault(fault)
        self.watch.observe(Faults(measured.faults, self.overview.faults), origin)
        self.watch.observe(measured, origin)
        self.matcher.take_output(event, event.output_id or "", event.output_sequence or 0, origin)

    def take_outcomes(self, deliveries: list[Delivery[Outcome]]) -> None:
        for origin in self._attribution.in_order(deliveries):
            assert isinstance(origin.source, Delivery)
            self.matcher.take_outcome(origin.source, origin)
        self.watch.finish()

    def take_work(
        self, source: object, cause: Cause, sequence: int, stored_at: float, tool: str = ""
    ) -> None:
        """An observation of a step or of a run's end. Call `watch.finish` after the last."""
        origin = self._attribution.of_work(cause, sequence, stored_at)
        if tool:
            # A call comes before its task is known, and its tool says as much of what was asked.
            origin.tags = (origin.tags or {}) | {TASK: _TOOLS[crc32(tool.encode()) % len(_TOOLS)]}
        self.watch.observe(source, origin)
