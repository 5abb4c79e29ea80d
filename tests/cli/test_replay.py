import json
import random
import subprocess

import pytest

from tests.harness import METAMESH

LAST_YEAR = 1_735_689_600


def replay(*arguments, stdin=None):
    command = [*METAMESH, "replay", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=150)


def emitted(result, event_type):
    return [event for event in map(json.loads, result.stdout.splitlines()) if event["type"] == event_type]


@pytest.fixture
def old_file(tmp_path):
    """Simulated: `sliding` loses 0.3 of its confidence at output 200."""
    draw, rows = random.Random(1), []
    for number in range(260):
        for name in ("steady", "sliding"):
            confidence = draw.choice((0.8, 0.9, 0.9, 0.95)) - 0.3 * (name == "sliding" and number >= 200)
            common = {"agent_name": name, "timestamp": LAST_YEAR + number}
            rows.append({"type": "output", "id": str(number), "output": {"confidence": confidence}, **common})
            rows.append({"type": "outcome", "output_id": str(number), "correct": number % 4 > 0, **common})
    (path := tmp_path / "week.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_an_old_file_yields_its_detection_and_action_in_a_report(old_file):
    recorded = {"type": "critique", "agent_name": "steady", "output_id": "1", "issues": []}
    old_file.write_text(old_file.read_text() + json.dumps(recorded))
    result = replay(old_file)
    assert result.returncode == 0, result.stderr
    assert "Replayed 1,040 events" in result.stdout
    assert "Incidents at the end: 1 mitigating" in result.stdout
    findings = result.stdout.partition("Findings")[2].partition("Agents")[0]
    assert all(words in findings for words in ("sliding", "confidence_regression", "→ refine"))
    assert "steady" not in findings
    assert all(words in result.stdout for words in ("ECE", "Brier", "AUROC", "tells nothing"))


def test_another_settings_file_shows_what_that_policy_would_have_done(old_file, tmp_path):
    (config := tmp_path / "new.toml").write_text('[recovery]\nfallback_model = "spare"\nmode = "shadow"\n')
    result = replay(old_file, "--json", "--config", config)
    (detection,), action = emitted(result, "detection"), emitted(result, "action")[0]
    assert 200 <= int(detection["cause_id"]) < 220
    assert (action["action"], action["params"]["model"], action["mode"]) == (
        "switch_model",
        "spare",
        "shadow",
    )
    assert (action["detection_id"], action["timestamp"][:4]) == (detection["id"], "2025")


def test_an_export_is_scored_anew_and_its_results_count_wherever_a_batch_ends(old_file, tmp_path):
    (config := tmp_path / "new.toml").write_text('[recovery]\nfallback_model = "spare"\n')
    first = replay(old_file, "--json", "--config", config)
    switch, rows = emitted(first, "action")[0], list(map(json.loads, old_file.read_text().splitlines()))
    result = {"type": "action_result", "action_id": switch["id"], "status": "applied"}
    rows.append(result | {"agent_name": "sliding", "timestamp": switch["timestamp"]})
    rows += [each | {"protocol_name": "former"} for each in emitted(first, "confidence")]
    old_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    again = replay(old_file, "--json", "--config", config, "--sort")
    (detection,) = emitted(again, "detection")
    assert all("output" in example for example in detection["evidence"]["examples"])
    assert "refine" not in [event["action"] for event in emitted(again, "action") if event["incident_id"]]
    assert [event["state"] for event in emitted(again, "incident")] == ["open", "mitigating"]


def test_a_bare_table_on_standard_input_is_replayed_past_its_bad_row():
    table = "agent_name,confidence\n" + "a,0.9\n" * 5 + "a,7\n" + "a,0.5\n" * 5
    result = replay("-", "--json", stdin=table)
    assert result.returncode == 1
    assert "line 7: confidence" in result.stderr
    assert [event["kind"] for event in emitted(result, "detection")] == ["confidence_regression"]


def test_only_a_step_that_took_too_long_by_the_files_own_clock_is_a_stall():
    def step(run_id, status, seconds):
        event = {"type": "step", "agent_name": "a", "run_id": run_id, "tool": "fetch", "status": status}
        return json.dumps(event | {"index": 0, "timestamp": LAST_YEAR + seconds})

    rows = [step("quick", "started", 0), step("slow", "started", 1)]
    rows += [step("quick", "finished", 30), step("slow", "finished", 90)]
    result = replay("-", "--json", stdin="\n".join(rows))
    assert [(event["kind"], event["run_id"]) for event in emitted(result, "detection")] == [("stall", "slow")]
    assert [event["action"] for event in emitted(result, "action")] == ["retry"]


def test_html_reports_on_the_files_own_days(old_file, tmp_path):
    result = replay(old_file, "--html", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert (result.returncode, "Findings" in result.stdout) == (0, True), result.stderr
    assert all(words in page for words in ("1 Jan 2025, in UTC", "1 Jan: 520", "mitigating", "→ refine"))
    nowhere = replay(old_file, "--html", tmp_path / "missing" / "report.html")
    assert (nowhere.returncode, nowhere.stdout) == (2, "")


def test_a_claim_that_waits_at_the_end_is_decided_and_no_run_is_made_to_stall():
    agent = {"agent_name": "a", "timestamp": LAST_YEAR}
    rows = [
        agent | {"type": "step", "run_id": "first", "tool": "book_flight", "observation": "booked"},
        agent | {"type": "step", "run_id": "slow", "tool": "search", "status": "started"},
        agent | {"type": "output", "run_id": "second", "output": "I have booked your flight."},
    ]
    result = replay("-", "--json", stdin="\n".join(map(json.dumps, rows)))
    assert [each["issues"][0]["kind"] for each in emitted(result, "critique")] == ["unbacked_claim"]
    assert [each["kind"] for each in emitted(result, "detection")] == ["critique"]
