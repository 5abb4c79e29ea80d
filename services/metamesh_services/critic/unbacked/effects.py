"""The kinds of thing that an agent can do, and the English words for each."""

from collections.abc import Iterable

# A set of effects is a bit mask. The bits are stored, so their order is fixed.
# Every action is also a `CHANGE`, and `LOOK` is a look-up of what actions leave, such as bookings.
SEND, PAY, BOOK, DELETE, TEST, CHANGE, LOOK = (1 << bit for bit in range(7))
BITS = 8
EVERY = (1 << BITS) - 1

# For each effect: the verbs that report it, and the other words that name it, in a tool's name or an answer.
_WORDS = {
    SEND: (
        "sent resent emailed messaged texted notified forwarded posted replied invited shared",
        "send resend email mail message sms notify notification forward post reply invite invitation share",
    ),
    PAY: (
        "refunded reimbursed paid charged credited transferred wired",
        "refund reimburse pay payment charge credit transfer money transaction funds",
    ),
    BOOK: (
        "booked rebooked reserved scheduled rescheduled ordered purchased",
        "book booking reserve reservation schedule reschedule appointment event meeting order purchase",
    ),
    DELETE: ("deleted erased cancelled canceled", "delete deletion erase remove cancel cancellation"),
    TEST: ("", "test pytest"),
}
VERBS = {verb: effect for effect, (verbs, _) in _WORDS.items() for verb in verbs.split()}
_NAMES = VERBS | {
    name + plural: effect
    for effect, (_, names) in _WORDS.items()
    for name in names.split()
    for plural in ("", "s")
}


def named(words: Iterable[str], among: dict[str, int] = _NAMES) -> int:
    effects = 0
    for word in among.keys() & words:
        effects |= among[word]
    return effects


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())
