"""Fuzzes the reply parser and the agreement measure: any text gives a score that can be published."""

import sys

import atheris

with atheris.instrument_imports(include=["metamesh.confidence"]):
    from metamesh.confidence.agreement import answer_agreement, bare_answer
    from metamesh.confidence.replies import DEFAULT_FIELDS, read_statement
    from metamesh.events import Confidence
    from metamesh.events.codec import encode

# Random bytes seldom spell a label, so each byte from 128 up stands for one of these.
PIECES = (
    *("Confidence", "Answer and Confidence", "Final ", " (0-100)", " (0-0)", ": ", "my confidence is "),
    *(
        '{"confidence":',
        '"uncertain_about":',
        '"outside_my_capability":',
        '{"a":',
        "true",
        "NaN",
        "```json\n",
    ),
    *("B) ", ", ", "0.9", "85", "%", "/10", " out of ", "e-9", "I am ", " sure", "answer is ", "High ("),
    *("\\ud800", "\\u0000", "İ", "ſ", "٣", "²", "％", "\u2028", "9" * 400),
)


def read_one(data: bytes) -> None:
    text = "".join(chr(byte) if byte < 128 else PIECES[byte % len(PIECES)] for byte in data)
    if score := read_statement(text):
        encode(Confidence.model_validate({"agent_name": "a", **score._asdict()}))
    answers = [bare_answer(part, DEFAULT_FIELDS) for part in text.partition("|")[::2]]
    assert 0 <= answer_agreement(answers) <= 1


if __name__ == "__main__":
    atheris.Setup(sys.argv, read_one)
    atheris.Fuzz()
