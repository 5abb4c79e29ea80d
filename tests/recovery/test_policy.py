import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh.events import DetectionKind
from metamesh.events.mesh import ABOUT_AN_OUTPUT
from metamesh.runtime.errors import StartError
from metamesh_services.cli.config import load_settings
from metamesh_services.recovery.policy import policy_for
from metamesh_services.recovery.settings import RecoverySettings
from metamesh_services.recovery.wording import bounded


def policy(kind, agent="a", **settings):
    return policy_for(RecoverySettings(**settings), agent, DetectionKind(kind))


def test_every_kind_has_its_first_action_and_every_incident_ends_at_a_person():
    acting = set(DetectionKind) - {"behaviour_shift", "traffic_shift"}
    assert {kind.value: policy(kind).ladder[0] for kind in acting} == {
        "signal_regression": "escalate",
        "confidence_regression": "refine",
        "accuracy_regression": "refine",
        "confidence_shift": "escalate",
        "signal_lost": "escalate",
        "low_confidence": "refine",
        "capability_boundary": "escalate",
        "outside_knowledge": "gather_evidence",
        "critique": "refine",
        "loop": "change_strategy",
        "stagnation": "change_strategy",
        "stall": "retry",
    }
    assert {policy(kind).ladder[-1] for kind in acting - set(ABOUT_AN_OUTPUT)} == {"escalate"}
    assert policy("accuracy_regression", fallback_model="m").ladder == ("switch_model", "refine", "escalate")


@pytest.mark.parametrize(
    ("signal", "ladder"),
    [
        *[(name, ("switch_model", "escalate")) for name in ("refusal", "run_failure", "score:judge")],
        *[(name, ("escalate",)) for name in ("tool_error", "measure:cost")],
        *[(name, ()) for name in ("latency", "tokens")],
    ],
)
def test_a_signal_gets_the_ladder_that_could_mend_it(signal, ladder):
    found = policy_for(RecoverySettings(fallback_model="m"), "a", DetectionKind.SIGNAL_REGRESSION, signal)
    assert (found.ladder, found.is_ignored) == (ladder, False)


def test_a_rule_can_name_signals_and_can_turn_a_warning_off():
    rules = [
        {"kind": "signal_regression", "signal": "lat*", "ladder": ["escalate"]},
        {"kind": "signal_regression", "signal": ["tokens"], "ladder": []},
    ]
    settings, kind = RecoverySettings(rules=rules), DetectionKind.SIGNAL_REGRESSION
    assert policy_for(settings, "a", kind, "latency").ladder == ("escalate",)
    assert policy_for(settings, "a", kind, "tokens").is_ignored
    assert (policy("behaviour_shift").is_ignored, policy("traffic_shift").is_ignored) == (False, True)


def test_each_setting_comes_from_the_first_matching_rule_that_has_it():
    rules = [
        {"agent": "billing-*", "mode": "shadow", "cooldown": 0},
        {"kind": ["loop", "stall"], "ladder": ["retry", "abort"], "cooldown": "1h"},
    ]
    assert policy("loop", "billing-eu", rules=rules, wait=7)[:5] == (
        ("retry", "abort", "escalate"),
        0,
        7,
        "shadow",
        None,
    )
    assert policy("loop", "search", rules=rules)[:5] == (
        ("retry", "abort", "escalate"),
        3600,
        60,
        "enforce",
        None,
    )


def test_no_rule_overrides_shadow_mode_for_all():
    assert policy("loop", mode="shadow", rules=[{"mode": "enforce"}]).mode == "shadow"


def test_abort_does_not_become_the_first_rung_of_an_agent_with_no_fallback():
    rules = [{"agent": "b", "fallback_model": "m"}, {"kind": "loop", "ladder": ["switch_model", "abort"]}]
    assert policy("loop", "a", rules=rules).ladder == ("escalate",)


@pytest.mark.parametrize(
    ("toml", "named"),
    [
        ("fallback = 'm'", "recovery.fallback: no such setting"),
        ("actions_per_minute = 0", "recovery.actions_per_minute"),
        ("wait = 'soon'", "recovery.wait"),
        ("webhook_url = 'hush'\nwebhook_secret = 's'", "recovery.webhook_url"),
        ("webhook_url = 'http://127.0.0.1/hush'", "needs webhook_secret"),
        ("rules = [{receiver = 'nobody'}]", "rules.0.receiver names 'nobody'"),
        ("receivers.a = {url = 'http://127.0.0.1/hush'}", "receivers.a: the webhook format needs a secret"),
        ("receivers.a = {url = 'http://127.0.0.1', secret = 'hush'}", "whsec_"),
        ("receivers.a = {url = 'http://127.0.0.1', format = 'pagerduty'}", "needs a routing_key"),
        ("rules = [{kind = 'loops'}]", "recovery.rules.0.kind"),
        ("rules = [{kind = 'loop', ladder = ['reboot']}]", "recovery.rules.0.ladder"),
        ("rules = [{kind = 'loop', ladder = ['abort']}]", "abort cannot be the first rung"),
        ("rules = [{kind = 'loop', ladder = ['escalate', 'retry']}]", "only be the last rung"),
        ("rules = [{kind = 'loop', ladder = ['switch_model']}]", "no fallback_model"),
        ("rules = [{kind = 'capability_boundary', ladder = 'retry'}]", "cannot have retry"),
        ("rules = [{kind = 'critique', ladder = ['refine', 'retry']}]", "one rung"),
        ("rules = [{ladder = ['retry']}]", "needs a kind"),
    ],
)
def test_a_wrong_setting_stops_the_start_and_is_named(tmp_path, toml, named):
    (path := tmp_path / "metamesh.toml").write_text(f"[recovery]\n{toml}")
    with pytest.raises(StartError, match=named) as error:
        load_settings(path)
    assert "hush" not in str(error.value)


@given(st.integers(0, 60), st.integers(0, 3), st.integers(0, 5000))
def test_evidence_of_any_shape_is_kept_small(width, depth, length):
    value = "x" * length
    for level in range(depth):
        value = [value] * width if level % 2 else {f"{n}{'k' * length}": value for n in range(width)}
    assert len(json.dumps(bounded({"tried": value}))) < 40_000
