import pytest
from pydantic import ValidationError

from metamesh_services.recovery.links import trace_link
from metamesh_services.recovery.settings import RecoverySettings

TEMPLATE = "https://traces.example/t/{trace_id}?agent={agent_name}"


@pytest.mark.parametrize(
    ("trace_id", "link"),
    [
        (
            "a/b?c#{agent_name} é",
            "https://traces.example/t/a%2Fb%3Fc%23%7Bagent_name%7D%20%C3%A9?agent=x%26y",
        ),
        ("..", None),
        (None, None),
    ],
)
def test_an_id_stays_one_part_of_its_link(trace_id, link):
    assert trace_link(TEMPLATE, {"trace_id": trace_id, "agent_name": "x&y"}) == link


@pytest.mark.parametrize(
    "template",
    [
        "javascript:alert({trace_id})",
        "https://{trace_id}.example/",
        "https://t.example/",
        "https://t.example/{id}",
    ],
)
def test_a_template_is_a_web_address_with_a_known_id(template):
    with pytest.raises(ValidationError, match="trace_url"):
        RecoverySettings(trace_url=template)


async def test_pages_and_the_command_carry_the_segment_the_version_and_the_links(scene, pager):
    await scene.start(trace_url=TEMPLATE, **pager.settings)
    examples = [
        {"side": "before", "output_id": "1", "trace_id": "good"},
        {"side": "after", "output_id": "2", "trace_link": "javascript:alert(1)"},
        {"side": "after", "output_id": "3", "trace_id": "bad"},
    ]
    evidence = {"examples": examples, "coincides_with": {"agent_version": "v2"}}
    await scene.detect(
        "signal_regression", signal="tool_error", labels={"topic": "refunds"}, evidence=evidence
    )
    await scene.mesh.advance(60)
    (page,), bad = pager.pages, "https://traces.example/t/bad?agent=a"
    assert (page["labels"], page["coincides_with"]) == ({"topic": "refunds"}, {"agent_version": "v2"})
    assert [page["trace_link"], *(each["trace_link"] for each in page["examples"][1:])] == [bad, None, bad]
    listed = (await scene.mesh.command("incidents")).stdout
    assert all(words in listed for words in ("topic=refunds", "agent_version=v2", bad))
