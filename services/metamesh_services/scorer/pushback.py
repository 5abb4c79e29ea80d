"""Whether the next message of a conversation objects, repeats the question, or asks for a person.

A repeat is seen in any language. The phrases are English, with the commonest in Spanish, French, German and
Portuguese. They need not be exact, as only a rise over the agent's own usual share counts.
"""

import re

from msgspec import Struct

from metamesh.events import Output
from metamesh_services.scorer.fingerprint import words_of
from metamesh_services.scorer.sources import HASH_BYTES, short_hash

REMEMBERED = 256
# An objection comes early in a message. A longer one is pasted material, or a tool's result.
OPENING, LONGEST = 200, 1000
# "Yes" and "go on" are said many times in a healthy conversation.
REPEATED_WORDS = 3

_OBJECTS = re.compile(
    r"\b(?:that|this|it|you|answer|which)(?:'s|'re| is| are| was)?(?: \w+){0,2}? "
    r"(?:wrong|incorrect|mistaken|false|nonsense|useless|unhelpful|ridiculous|irrelevant)\b"
    r"|^\W*(?:no\W+)?(?:still )?(?:wrong|incorrect|nonsense|useless|unhelpful)\b"
    r"|(?:not|n't) (?:\w+ )?(?:what i|right\b|correct\b|true\b|helpful|helping|my question|even close)"
    r"|(?:did|does|is|are|have|has|still)(?: not|n't| never) (?:\w+ )?"
    r"(?:work|help|answer|fix|solve|listen|make (?:any )?sense|understood)"
    r"|\byou (?:\w+ )?(?:misunderst|misread|ignored|missed|keep \w+ing|do(?: not|n't) (?:understand|get))"
    r"|\b(?:i|you)(?:'ve| have)? (?:already|just) (?:said|told|asked|tried|gave)|\bmakes no sense"
    r"|\btry again\b|\bstill (?:the same|broken|fail|get)|\bsame (?:error|problem)\b"
    r"|\b(?:talk|speak|connect|transfer|put me|get me|give me|want|need)\b[^.?!]{0,30}"
    r"\b(?:human|person|representative|supervisor|manager|operator|someone|somebody|(?:live|real) agent)\b"
    r"|^\W*(?:human|agent|operator|representative)(?:,? please)?\W*$"
    r"|no es (?:lo que|correcto)|est[aá] (?:mal|errado)|n[oã]o? funcion"
    r"|(?:hablar con|falar com) (?:un|um|algu)"
    r"|c'est faux|pas ce que|ne (?:marche|fonctionne) pas|parler [àa] (?:un|quelqu)"
    r"|ist falsch|stimmt nicht|funktioniert nicht|mit (?:einem menschen|jemandem) (?:sprechen|reden)"
)


def objects(message: str) -> bool:
    opening = message[:OPENING].lower().replace("\u2019", "'")
    return len(message) <= LONGEST and bool(_OBJECTS.search(opening))


class Conversations(Struct, omit_defaults=True, gc=False):
    """For each of the latest, three hashes: of its id, and of its last message and run."""

    latest: bytes = b""

    def pushes_back(self, output: Output) -> bool | None:
        """None unless the output's task follows an earlier answer."""
        if not (output.session_id and output.task):
            return None
        latest = self.latest
        # Numbers count, as "and order 12?" does not repeat "and order 11?".
        said = " ".join(re.findall(r"\w+", output.task[:LONGEST].lower()))
        entry = b"".join(map(short_hash, (f"\0{output.session_id}", said, output.run_id or "")))
        at = latest.find(entry[:HASH_BYTES])
        last = latest[at : at + len(entry)] if at >= 0 else b""
        self.latest = (latest.replace(last, b"") + entry)[-REMEMBERED * len(entry) :]
        # Each model call of one run has the same task.
        if not last or (last == entry and output.run_id):
            return None
        is_same = last[: 2 * HASH_BYTES] == entry[: 2 * HASH_BYTES]
        return (is_same and len(words_of(output.task[:LONGEST])) >= REPEATED_WORDS) or objects(output.task)
