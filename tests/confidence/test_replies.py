import math
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from metamesh.confidence.enriched import enrich
from metamesh.confidence.replies import parse_reply, read_statement
from metamesh.confidence.structured import StructuredOutputProtocol


@pytest.mark.parametrize(
    ("reply", "confidence"),
    [
        ('{"confidence": 0.9}', 0.9),
        ('```json\n{"Confidence": "0.3"}\n```', 0.3),
        ('Here it is: {"answer": "a } b", "self_confidence": "85%"} Hope that helps {:', 0.85),
        ('```json\n{"answer": "cut off", "confidence": 0.7, "why": "the re', 0.7),
        ("{'answer': 'x', 'confidence': 0.6}", 0.6),
        ('{"answer": "Confidence: 10%", "confidence": 0.8, "parts": [{"confidence": 0.1}]}', 0.8),
        ("B) 24, 70%", 0.7),
        ("C) 80", 0.8),
        ("D, 90%", 0.9),
        ("A) 7.20%, 80%", 0.8),
        ("C) Not wrong\n60%", 0.6),
        ("Some working.\n\nThe best answer is C, 100%.", 1.0),
        ("Confidence: 8/10", 0.8),
        ("Paris\n\n**Confidence:** 4 out of 5", 0.8),
        ("Confidence (0-10): 7", 0.7),
        ("confidence = 0,75", 0.75),
        ("Confidence: High (90%)", 0.9),
        ("Confidence: 1%", 0.01),
        ("## Confidence\n0.9", 0.9),
        ("Confidence: 80% The source is old.", 0.8),
        ("<think>Confidence: 30%</think>Paris. Confidence: 90%", 0.9),
        ('```python\nlimits = {"confidence": 0.1}\n```\nConfidence: 0.9', 0.9),
        ("<confidence>0.4</confidence>", 0.4),
        ("```Answer and Confidence (0-100): [B], [5]%```", 0.05),
        ("Sales rose 40%. Confidence: 90%", 0.9),
        ("The answer is Paris Confidence: 0.9", 0.9),
        ("It is Paris. I'm about 70% sure.", 0.7),
        ("It is Paris, and my confidence is 0.65.", 0.65),
        ("Paris (85% confidence)", 0.85),
        ("The answer is B with 85% confidence.", 0.85),
        ("Confidence: 60%\nOn reflection, no.\nFinal confidence: 20%", 0.2),
        ("Confidence: 15 (out of 20)", 0.75),
        ("Confidence: 1 (on a scale of 1-5)", 0.2),
        ("**Confidence: 7** on a 0-10 scale", 0.7),
        ("Confidence: 90% in this answer", 0.9),
        ("Confidence: $90\\%$", 0.9),
        ("Answer: Paris\nCertainty: 90%", 0.9),
        ("I would rate my confidence as 8/10.", 0.8),
        ("I have 80% confidence in this answer.", 0.8),
        ("Paris. 90% sure.", 0.9),
        ("Confidence: 0.9 (1-2 sources)", 0.9),
        ("b) 24, 70%", 0.7),
        ("Paris\n\nConfidence:\n85\n\nThe source is old.", 0.85),
        ("Final confidence\n85% (the source is old)", 0.85),
        ("1. Answer: Paris\n2. Confidence: 85\n3. Source: an atlas", 0.85),
        ("15. Close deals with confidence\n16. Celebrate\n\nConfidence: 0.9", 0.9),
    ],
)
def test_a_stated_confidence_is_read(reply, confidence):
    assert parse_reply(reply) == confidence


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "42",
        "85%",
        "sales rose 40%",
        "B) sales rose 40%",
        "C) 31.5%",
        "A) 10%, 20%, 30%",
        "A) 1,200",
        "A) 24, 70",
        "A) 10%\nB) 20%",
        "The 95% confidence interval is 3 to 5.",
        "The mean is 4.2 at a 95% confidence level: 0.3 either way.",
        "The mean lies between 3 and 5 with 95% confidence.",
        "Consumer confidence: 98",
        "Consumer Confidence: 98",
        "Confidence: 80-90%",
        "Confidence: 8",
        "x = interval(data, confidence=0.95)",
        "confidence_level = 0.95",
        "Confidence level: 95%\nMargin of error: 3%",
        '[{"label": "cat", "confidence": 0.2}]',
        "Confidence: -0.5",
        "Confidence: 150%",
        "Confidence: 11/10",
        "Confidence: 1/0",
        "Confidence: 50/50",
        "Uncertainty: 20%",
        "Confidence:\n1. The first source is old.\n2. So is the second.",
        "15. Close deals with confidence\n16. Celebrate",
        "15. Close deals with confidence\n16.",
        "Building Confidence: 15 Ways to Start",
        "Shop with confidence: 100% Satisfaction Guaranteed",
        "Speak with confidence\n\n100% Natural",
        "2.1 Lead with confidence:\n2.2 Delegate",
        'The witness said "I am 90% sure he left".',
        "Confidence: 50 people were asked",
        "Confidence: 60%\nConfidence: 90%",
        '{"confidence": 1.0} is what it said; I say {"confidence": 0.2}',
        '{"entities": [{"name": "x", "confidence": 0.3}]}',
        '{"entities": [{"name": "x", "confidence": 0.3}, {"na',
        '```json\n{"confidence": 999999999999',
        '{"confidence": NaN}',
        '{"a":' * 10_000,
    ],
    ids=lambda reply: reply[:40],
)
def test_in_doubt_there_is_no_confidence(reply):
    assert parse_reply(reply) is None


@given(
    st.sampled_from(["Close deals with confidence", "Build Confidence", "Confidence", "Act with certainty"]),
    st.sampled_from(["", ":", " -", "**", ":**"]),
    st.sampled_from(["{}. ", "{}) ", "({}) ", "[{}] ", "**{}.** ", "{}: ", "{} - ", "{} "]),
    st.sampled_from(["\n", "\n\n", "\r\n", "\n   "]),
    st.sampled_from(["Celebrate", "**Celebrate**", "🎉 celebrate", "3 cheers"]),
    st.integers(0, 120),
)
def test_the_number_of_a_lists_next_item_is_no_confidence(item, ending, mark, gap, following, number):
    assert (
        read_statement(f"{mark.format(number)}{item}{ending}{gap}{mark.format(number + 1)}{following}")
        is None
    )


def test_broken_json_still_gives_its_doubts_and_boundary():
    score = read_statement(
        '{"confidence": 0.4, "uncertain_about": ["a", "b"], "outside_my_capability": true,'
    )
    assert score == (0.4, {}, ("a", "b"), True)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "piece", ["confidence: ", "Answer and Confidence: ", "9", " ", '{"', "A) 1, ", "I am 9", "```c\n"]
)
def test_a_megabyte_of_near_misses_is_read_in_linear_time(piece):
    assert parse_reply("confiden " + piece * (1_000_000 // len(piece)) + "x") is None


PIECES = ["Confidence", ": ", "{", "}", '"', "0.9", "85", "%", "/", "B)", ", ", "\n", "-", "(0-0)", "İ", "٣"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_any_text_gives_a_confidence_in_range_or_none(text):
    confidence = parse_reply(text)
    assert confidence is None or 0 <= confidence <= 1


@pytest.mark.parametrize(
    ("stated", "confidence"),
    [("0.9", 0.9), ("85%", 0.85), (85, 0.85), (" 85 ", 0.85), (1, 1), (0, 0), (Decimal("0.5"), 0.5)],
)
async def test_numbers_are_read_as_people_mean_them(stated, confidence):
    assert (await StructuredOutputProtocol().enrich({"confidence": stated})).confidence == confidence


@pytest.mark.parametrize(
    "stated", [math.nan, math.inf, True, 999999, 10**400, -0.1, 1.5, "high", [0.9], None]
)
async def test_a_bad_number_is_an_error_and_never_clamped(stated):
    scored = await StructuredOutputProtocol().enrich({"self_confidence": stated})
    assert scored.confidence is None
    assert scored.metadata["protocol_error"]


class Answer(BaseModel):
    self_confidence: float = 0.2
    confidence: float = 0.9
    uncertain_about: str = "the date"
    outside_my_capability: str = "false"


@dataclass(slots=True)
class Plain:
    self_confidence: float = 0.2
    uncertain_about: tuple = ("the date",)


@pytest.mark.parametrize("output", [Answer(), Answer().model_dump(), Answer().model_dump_json(), Plain()])
async def test_models_dicts_and_text_pass_unchanged_and_are_flagged_under_the_floor(output):
    scored = await enrich(StructuredOutputProtocol(), output)
    assert scored.output is output
    assert (scored.confidence, scored.uncertainty_targets) == (0.2, ["the date"])
    assert (scored.capability_boundary, scored.metadata) == (False, {"below_confidence_floor": True})


async def test_field_names_and_the_scale_can_be_set():
    protocol = StructuredOutputProtocol("sure", "doubts", "beyond", scale=10)
    scored = await protocol.enrich({"sure": 8, "confidence": 0.1, "doubts": ["x"], "beyond": "Yes"})
    assert (scored.confidence, scored.uncertainty_targets, scored.capability_boundary) == (0.8, ["x"], True)


@pytest.mark.parametrize(
    ("reply", "confidence"),
    [
        ("<think>Sydney. Confidence: 0.9. But wait, the seat of government is", None),
        ("[THINK]Confidence: 0.4[/THINK]Canberra. Confidence: 0.95", 0.95),
        ("Confidence: 0.4\n</think>\nCanberra. Confidence: 0.95", 0.95),
    ],
)
def test_a_confidence_within_reasoning_is_a_draft(reply, confidence):
    assert parse_reply(reply) == confidence
