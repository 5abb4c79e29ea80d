"""What is usual in one agent's replies, for the faults that depend on that. It holds no text."""

from collections.abc import Set
from dataclasses import dataclass, field

from metamesh_services.scorer.faults.reading import Reading
from metamesh_services.scorer.faults.structure import IS_JSON, PUNCTUATED

# Outputs are tallied in periods. The first is short, so that a new agent is soon covered.
FIRST_PERIOD, PERIOD = 30, 200
# The share of a period's outputs that makes JSON usual, and the share of its JSON that makes a trait usual.
USUALLY_JSON, USUAL_TRAIT = 0.8, 0.98
# After so many outputs have broken a habit, with no sound period between them, the change is taken as meant.
PATIENCE = 1000
# A period with a larger share of malformed outputs adds no traits, or a breakage would add its own.
TOLERATED = 0.1
# A new agent's replies that look like a tool call count as garbled this many times.
FIRST_ODDITIES = 3
MAX_TRAITS = 64


@dataclass(slots=True)
class Habits:
    # Each usual trait, and how many outputs have lacked it since it was last common.
    usual: dict[int, int] = field(default_factory=dict)
    # How many more outputs with an oddity count as garbled.
    patience: int = FIRST_ODDITIES
    settled: bool = False
    # The outputs of the latest periods in a row that were mostly JSON.
    in_json: int = 0
    # The tallies of this period.
    outputs: int = 0
    malformed: int = 0
    odd: int = 0
    seen: dict[int, int] = field(default_factory=dict)
    # This is a release's first period.
    is_new: bool = False
    # Keys that the last version had and this one has never shown. It may have dropped them on purpose.
    unproven: set[int] = field(default_factory=set)

    def for_release(self) -> "Habits":
        """A new version may give its JSON any shape, as long as it keeps to it."""
        keys = {trait for trait in self.usual if trait >= 0}
        return Habits(
            dict.fromkeys(self.usual, 0),
            self.patience,
            self.settled,
            self.in_json,
            is_new=True,
            unproven=keys,
        )

    def judge(self, reading: Reading) -> Reading:
        # A new agent that answers in another script may be a translator.
        if reading.oddity and self.patience and (self.settled or reading.oddity != "stray_script"):
            return Reading("garbled", reading.oddity)
        if reading.traits is None:
            return reading
        if lacking := self.usual.keys() - reading.traits - self.unproven:
            return Reading("truncated" if lacking == {PUNCTUATED} else "malformed")
        # Excusing the whole first period would give the watchdog a baseline that is too good.
        seems_json = not self.settled and self.seen.get(IS_JSON, 0) >= USUALLY_JSON * max(self.outputs, 5)
        return Reading("malformed") if seems_json and IS_JSON not in reading.traits else reading

    def learn(self, reading: Reading) -> None:
        if reading.oddity:
            self.odd += 1
            self.patience = max(self.patience - 1, 0)
        elif reading.traits is None:
            return
        self.outputs += 1
        if reading.traits is not None:
            self._tally(reading.traits)
        if self.outputs >= (PERIOD if self.settled and not self.is_new else FIRST_PERIOD):
            self._end_period()

    def _tally(self, traits: Set[int]) -> None:
        for trait in sorted(traits):
            if trait in self.seen or trait in self.usual or trait < 0 or len(self.seen) < MAX_TRAITS:
                self.seen[trait] = self.seen.get(trait, 0) + 1
        self.unproven -= traits
        if lacking := self.usual.keys() - traits - self.unproven:
            self.malformed += 1
            for trait in lacking:
                self.usual[trait] += 1
                if self.usual[trait] >= PATIENCE:
                    del self.usual[trait]
            if IS_JSON in lacking and IS_JSON not in self.usual:
                self.usual.clear()

    def _end_period(self) -> None:
        if parsed := self.seen.get(IS_JSON, 0):
            self.usual = {trait: lacked for trait, lacked in self.usual.items() if trait not in self.unproven}
            self.unproven = set()
        always = {
            trait
            for trait, count in self.seen.items()
            if count == (self.outputs if trait == PUNCTUATED else parsed)
        }
        common = [PUNCTUATED] if self.seen.pop(PUNCTUATED, 0) >= USUAL_TRAIT * self.outputs else []
        self.in_json = self.in_json + self.outputs if parsed >= USUALLY_JSON * self.outputs else 0
        # A prose agent that starts to send JSON may only be passing on error bodies.
        if self.in_json and (IS_JSON in self.usual or not self.settled or self.in_json >= PATIENCE):
            common += [trait for trait, count in self.seen.items() if count >= USUAL_TRAIT * parsed]
        sound = self.malformed <= TOLERATED * self.outputs
        for trait in common:
            # A later trait that some outputs lack would raise the rate of faults by itself.
            is_safe = not self.settled or trait in always
            if trait in self.usual or (sound and is_safe and len(self.usual) < MAX_TRAITS):
                self.usual[trait] = 0
        if self.odd <= (1 - USUAL_TRAIT) * self.outputs:
            self.patience = PATIENCE
        elif not self.settled:
            self.patience = 0
        self.is_new = False
        self.settled, self.outputs, self.malformed, self.odd, self.seen = True, 0, 0, 0, {}
