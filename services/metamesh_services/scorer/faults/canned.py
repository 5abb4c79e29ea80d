"""One reply to many different tasks, as from a provider's notice or a stuck cache. No text is kept."""

from msgspec import Struct
from pydantic_core import to_json

from metamesh.events import Output
from metamesh_services.scorer.faults.reading import longest_text
from metamesh_services.scorer.sources import HASH_BYTES, short_hash

# A reply is canned once it has answered this many different tasks among so many latest outputs.
TASKS, AMONG = 4, 12
# It is one of the agent's usual replies if it came back this often without being canned, or at all among the
# agent's first outputs. A reply is seen to come back within `REMEMBERED` outputs.
USUAL_AFTER, FIRST_OUTPUTS, REMEMBERED, MAX_COUNTED = 10, 100, 96, 64
# Anything shorter is a label or a value, which a batch of like tasks may rightly share.
FEWEST_WORDS, FEWEST_UNSPACED = 3, 8


def _is_label(output: Output) -> bool:
    text = longest_text(output.output)
    return len(text.split(maxsplit=FEWEST_WORDS)) < FEWEST_WORDS and (
        text.isascii() or " " in text or len(text) < FEWEST_UNSPACED
    )


class Replies(Struct, omit_defaults=True, gc=False):
    outputs: int = 0
    # Hashes of the latest replies, and of the tasks of the last `AMONG`.
    replies: bytes = b""
    tasks: bytes = b""
    # For each reply that has come back, how often since it was last canned.
    returns: dict[bytes, int] = {}

    def is_canned(self, output: Output) -> bool:
        self.outputs += 1
        reply = short_hash(output.output if type(output.output) is str else to_json(output.output).decode())
        is_back = reply in self.replies
        self.replies = (self.replies + reply)[-REMEMBERED * HASH_BYTES :]
        self.tasks = (self.tasks + short_hash(output.task or str(self.outputs)))[-AMONG * HASH_BYTES :]
        if not is_back or (returns := self.returns.get(reply, 0)) >= USUAL_AFTER or _is_label(output):
            return False
        latest, places = self.replies[-len(self.tasks) :], range(0, len(self.tasks), HASH_BYTES)
        answered = {self.tasks[at : at + HASH_BYTES] for at in places if latest.startswith(reply, at)}
        is_new_agent = self.outputs <= FIRST_OUTPUTS
        is_canned = len(answered) >= TASKS and not (is_new_agent and self._came_first(reply))
        self._count(reply, 0 if is_canned else returns + (USUAL_AFTER // 3 if is_new_agent else 1))
        return is_canned

    def _came_first(self, reply: bytes) -> bool:
        """A new agent's labels cannot have been learned yet, but they show from its start."""
        return self.outputs > REMEMBERED or reply in self.replies[: 2 * AMONG * HASH_BYTES]

    def _count(self, reply: bytes, returns: int) -> None:
        if reply not in self.returns and len(self.returns) >= MAX_COUNTED:
            del self.returns[min(self.returns, key=self.returns.__getitem__)]
        self.returns[reply] = returns

    def accept(self) -> None:
        """An operator says that the replies which are canned now are as they should be."""
        self.returns = {reply: count or USUAL_AFTER for reply, count in self.returns.items()}
