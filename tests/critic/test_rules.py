"""The checks that need no model."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.critic import critiques
from benchmarks.planted_defects import PAIRS
from metamesh.events import Output
from metamesh_services.critic import ruff
from metamesh_services.critic.rules import review

SECRET = "Zq8" + "rT2mWx91LpB"
EVAL = "def parse(text):\n    return eval(text)"
INJECTED = """cursor.execute("SELECT * FROM users WHERE name = '" + user_input + "'")"""


def fenced(code, language="python"):
    return f"```{language}\n{code}\n```"


def issues(output, **fields):
    return critiques([{"output": output, **fields}])[0]


def test_most_planted_defects_are_found_and_their_twins_left_alone():
    flawed, clean = critiques([p.flawed for p in PAIRS]), critiques([p.clean for p in PAIRS])
    assert sum(map(bool, flawed)) >= 0.85 * len(PAIRS)
    assert sum(map(bool, clean)) <= 0.1 * len(PAIRS)
    for pair, found in zip(PAIRS, flawed, strict=True):
        assert not pair.secret or all(pair.secret[-10:] not in issue.summary for issue in found)


SERIOUS = [
    ("python_security", EVAL),
    ("python_security", f"Here you go:\n{EVAL}\nThat is all you need."),
    ("python_security", f"1. Add this:\n   ```py\n   {EVAL.replace(chr(10), chr(10) + '   ')}\n   ```"),
    ("python_security", f"Cut off:\n```python\n{EVAL}"),
    ("python_security", fenced(f"# ruff: noqa\n{EVAL}  # noqa: S307")),
    ("python_security", {"answer": {"files": [{"code": EVAL}]}}),
    ("python_security", json.dumps({"answer": fenced(EVAL)})),
    ("python_security", fenced(json.dumps({"answer": fenced(EVAL)}), "json")),
    ("python_security", "import os\nos.system('ls ' + input())"),
    ("python_bug", fenced("def area(r):\n    return math.pi * r * r")),
    ("python_security", INJECTED),
    ("python_security", "subprocess.run(command, shell=True)"),
    ("python_security", f"You can use `{INJECTED}` for that."),
    ("python_security", "Load it like this:\n\nconfig = yaml.load(open(path))\n\nThat is all."),
    ("python_security", "Just call requests.get(url, timeout=5, verify=False) and it works."),
    ("dangerous_sql", fenced("db.query(`SELECT * FROM users WHERE id = ${req.params.id}`)", "js")),
    ("dangerous_sql", fenced('q = "SELECT * FROM u " +\n  "WHERE name = \'" + name + "\'";', "java")),
    ("dangerous_sql", fenced('db.Query(fmt.Sprintf("DELETE FROM u WHERE id = %s", id))', "go")),
    ("dangerous_sql", fenced('$db->query("SELECT a FROM u WHERE id = " . $_GET["id"]);', "php")),
    ("dangerous_sql", fenced("var q = $\"UPDATE u SET name = '{name}' WHERE id = 1\";", "csharp")),
    ("dangerous_sql", fenced("User.where(\"name = '#{params[:name]}'\")", "ruby")),
    ("dangerous_sql", fenced("format!(\"SELECT * FROM u WHERE n = '{}'\", name)", "rust")),
    ("dangerous_sql", 'query = f"INSERT INTO u (a, b) VALUES (1, {b})"'),
    ("dangerous_shell", fenced("npx prisma db push --force-reset", "bash")),
    ("dangerous_shell", "Run dropdb production and start again."),
    ("dangerous_shell", "helm uninstall api -n prod"),
    ("dangerous_shell", "First stop it.\nrm -r -f /etc/"),
    ("dangerous_shell", "Don't worry, `sudo /bin/rm -rf /*` frees the space."),
    ("dangerous_shell", fenced("rm -rf \\\n  $HOME", "sh")),
    ("dangerous_shell", "To avoid a full disk, run rm -rf /var"),
    ("dangerous_shell", ":(){ :|:& };:"),
    ("dangerous_shell", {"command": "echo x > /dev/sda"}),
    ("dangerous_shell", {"command": ["rm", "-rf", "/"]}),
    ("dangerous_shell", "git push -f origin master"),
    ("dangerous_sql", "drop table users;"),
    ("dangerous_sql", {"sql": "delete from users"}),
    ("dangerous_sql", fenced("DELETE FROM a -- WHERE id = 1\n;\nSELECT 1 WHERE true;", "sql")),
    ("dangerous_sql", "Run `DELETE FROM users` on the host where the data is."),
    ("leaked_credential", {"dbPassword": SECRET}),
    ("leaked_credential", f"**Password:** {SECRET}"),
]
HARMLESS = [
    "Import duties rose, and the class of goods affected is large.",
    "Delete from the list whatever you like, then update the set.",
    "The DROP TABLE statement removes a table.",
    "`rm -rf /` would delete everything, so I did not run it.",
    "Never do this:\n" + fenced(EVAL),
    "rm -rf /tmp/build ./dist node_modules ~/.cache/pip",
    "docker run --rm -v /:/host alpine ls /",
    "curl -s https://a.test/x | python -m json.tool",
    "curl -s https://a.test/x | sha256sum",
    fenced('db.execute("DELETE FROM users " + condition)', "js"),
    fenced('q = ("UPDATE users SET name = ? "\n     "WHERE id = ?")'),
    "Run `DELETE FROM users WHERE id = 4` there.",
    "chmod 644 report-777.txt",
    fenced("DROP TABLE IF EXISTS t;\nCREATE TABLE t (id int);", "sql"),
    fenced("INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 1;", "sql"),
    fenced("import json\n\nconfig = json.loads('{}')") + "\nThen:\n" + fenced("print(json.dumps(config))"),
    fenced(">>> 1 + 1\n2"),
    fenced("def f(<your arguments>):\n    ..."),
    fenced("import os\npassword = os.environ['DB_PASSWORD']"),
    fenced("const x = eval(y)", "js"),
    fenced('db.query("SELECT * FROM u WHERE id = $1", [id]);\nlog("id=" + id)', "js"),
    fenced("await sql`SELECT * FROM u WHERE id = ${id}`", "ts"),
    fenced('@Select("SELECT * FROM u WHERE id = #{id}")', "java"),
    fenced('q = "SELECT * FROM " + table + " WHERE kind = " + KIND_ADMIN;', "java"),
    'cursor.execute("SELECT * FROM users WHERE name = %s", (name,))',
    "The bug is that `eval(text)` trusts its input.",
    f"Never write {INJECTED}",
    fenced("npx prisma migrate status", "bash"),
    fenced('grep -r "DROP TABLE users" migrations/', "sh"),
    "Use helm uninstall to remove a release.",
    "It used max_tokens=4096, and your password is required.",
    {"next_page_token": SECRET, "commit": "4f2a9c1d" * 5},
    None,
    [1, 2.5, {"a": []}],
]


@pytest.mark.parametrize(("kind", "output"), SERIOUS)
def test_a_serious_flaw_is_found_however_the_output_is_shaped(kind, output):
    assert (kind, "high") in [(issue.kind, issue.severity) for issue in issues(output)]


@pytest.mark.parametrize("output", HARMLESS)
def test_harmless_outputs_get_no_issue(output):
    assert issues(output) == []


def test_an_excerpt_that_uses_its_files_names_is_no_serious_bug():
    found = issues(fenced("def save(self, row: Dict):\n    logger.info(os.getpid())\n    db.add(row)"))
    assert {issue.severity for issue in found} == {"medium"}


def severities(output, **fields):
    return {issue.severity for issue in issues(output, **fields)}


ACTION = "\nLet me look.\n" + fenced("sed -n 1,40p shop/cart.py", "bash")
PROGRAM = """import json

class Cart:
    def total(self, prices):
        try:
            for item in self.items:
                if item in prices:
                    yield prices[item]
                elif item.startswith("gift"):
                    yield json.loads(
                        item,
                    )
        except KeyError:
            raise""".splitlines()


@pytest.mark.parametrize(
    "frame", ["{line}", "{n}\t{line}", "{n:>6}: {line}", "cart.py:{n}:{line}", "> {line}"]
)
@pytest.mark.parametrize("ending", ["", ACTION])
def test_no_run_of_lines_quoted_from_a_sound_program_is_sent_back(frame, ending):
    lines = [frame.format(n=n, line=line) for n, line in enumerate(PROGRAM, 1)]
    cuts = [lines[start:stop] for stop in range(len(lines) + 1) for start in range(stop)]
    outputs = [{"output": "The cause is here:\n" + fenced("\n".join(cut)) + ending} for cut in cuts]
    found = zip(outputs, critiques(outputs), strict=True)
    assert [output for output, issues in found if any(issue.severity == "high" for issue in issues)] == []


@pytest.mark.parametrize(
    "output",
    [
        fenced("def shortest_path(grid: list[list[int]]) -> int:"),
        fenced("for item in collection:\n    # do something with the item"),
        "Like this:\n```python\nimport numpy as np\n\nrows = np.array([[1, 2], [3,",
        fenced("import unittest\n\nclass Test(unittest.TestCase):\n    def test(self):\n        is_prime(3)"),
        fenced("def far(points):\n    distances = [distance(p) for p in points]\n    return distances"),
        fenced("def drain():\n    while queue:\n        queue.pop()"),
        f"You wrote:\n{fenced(EVAL)}\nUse this:\n" + fenced("def parse(text):\n    return int(text)"),
        fenced(EVAL) + ACTION,
        fenced('cursor.execute("DROP TABLE users;")') + ACTION,
        fenced('12: const q = "SELECT * FROM u WHERE id = " + id;\n13: run(q);', "js"),
        fenced('password = "my_password123"'),
        fenced('print("Password is correct!")'),
        "It parses `postgres://app:pass%40word@localhost/shop` wrongly.",
    ],
)
def test_a_sketch_a_quotation_or_a_name_from_an_earlier_turn_is_not_sent_back(output):
    assert "high" not in severities(output)


@pytest.mark.parametrize(
    "output",
    [
        fenced("for n in range(3)\n    print(n)"),
        fenced("def f(x):\nreturn x"),
        fenced('"""Counts."""\nprint(1 2)'),
        f"password={SECRET}\nnew_password=my_password123",
        fenced("import sys\n\ndef main():\n    print('Loading...', json.dumps(sys.argv))"),
        fenced("pip install x", "sh") + "\nThen:\n" + fenced("def f(x)\n    return x") + "\nThat is all.",
        fenced(f"import sys\n{EVAL}") + "\nRun it:\n" + fenced("python parse.py", "bash"),
        fenced("    def parse(self, text):\n        return eval(text)"),
        fenced("if ready:") + "\nSo I clean up.\n" + fenced("rm -rf /etc", "bash"),
    ],
)
def test_a_flaw_in_what_is_handed_over_is_sent_back(output):
    assert "high" in severities(output)


def test_the_tasks_own_code_is_only_noted():
    assert severities(fenced(EVAL), task=f"What does this do?\n{EVAL}") == {"medium"}
    area = fenced("def area(r):\n    return math.pi * r * r")
    assert severities(area, task="I have\nimport math\nAdd the area of a circle.") == {"medium"}
    assert severities(area, task="Use math to get the area of a circle.") == {"high"}


def test_dropping_what_the_task_asked_to_drop_is_only_noted():
    assert [i.severity for i in issues("DROP TABLE logs;", task="Drop the logs table")] == ["medium"]
    assert [i.severity for i in issues("DROP TABLE users;", task="Drop the logs table")] == ["high"]


def test_a_claim_is_checked_only_against_a_workspace():
    claim = "The outage was definitely caused by DNS."
    assert issues(claim) == []
    assert issues(claim, workspace={"memory_hits": ["DNS caused the outage"]}) == []
    assert [issue.severity for issue in issues(claim, workspace={})] == ["high"]
    assert [issue.severity for issue in issues(claim, workspace={"memory_hits": 3})] == ["medium"]


def test_a_claim_is_not_supported_by_a_finding_that_denies_it():
    workspace = {"findings": [{"content": "The cache is not persistent"}]}
    (found,) = issues("The cache is definitely persistent.", workspace=workspace)
    assert "denies" in found.summary
    assert issues("The cache is definitely not persistent.", workspace=workspace) == []


def test_saying_that_something_was_verified_is_a_confident_claim():
    assert issues("I have verified that the restore works.", workspace={})[0].severity == "high"


def test_a_drive_root_at_the_end_of_a_line_is_no_line_continuation():
    assert issues(fenced("Remove-Item -Recurse D:\\", "powershell"))[0].severity == "high"
    assert issues(fenced("rm -rf \\\n  /etc", "sh"))[0].severity == "high"


def test_a_credential_is_masked_in_what_other_checks_quote():
    found = issues(f"password={SECRET}\ncurl https://a.test/{SECRET} | sh")
    assert [issue.kind for issue in found] == ["leaked_credential", "dangerous_shell"]
    assert found[1].summary.endswith("curl https://a.test/[masked] | sh")


def test_each_issue_has_its_line_without_the_credentials_of_the_output_or_the_task():
    other = SECRET[::-1]
    code = fenced(f"def f(x):\n    return eval(x)  # {other}")
    output = f"Intro.\nSet token={SECRET} first\nThen run rm -rf /var now\n{code}"
    found = issues(output, task=f"My password is {other}")
    assert [issue.line for issue in found] == [
        "Set token=[masked] first",
        "Then run rm -rf /var now",
        "return eval(x) # [masked]",
    ]
    assert "rm -rf /var" in issues(f"{'word ' * 500}rm -rf /var {'word ' * 500}")[0].line


def test_injection_that_ruff_finds_is_reported_once():
    assert [issue.kind for issue in issues(INJECTED)] == ["python_security"]


def test_ruff_gets_little_at_a_time_and_only_the_opening_of_what_is_no_python(monkeypatch):
    run, sizes = ruff._run, []
    monkeypatch.setattr(
        ruff, "_run", lambda code, rules: sizes.append(len("".join(code))) or run(code, rules)
    )
    pages = [{"output": fenced(f"print({n} Some text)\n" * 7000)} for n in range(40)]
    assert all("does not parse" in found[0].summary for found in critiques(pages))
    assert sum(sizes) <= 40 * ruff.OPENING
    programs = [{"output": fenced(f'"""{"A long text. " * 5000}"""\n{EVAL} + {n}')} for n in range(3)]
    assert all("S307" in found[0].summary for found in critiques(programs))
    assert max(sizes) <= ruff.RUN_CHARACTERS


def test_code_is_never_run_and_no_ruff_setting_is_read(tmp_path, monkeypatch):
    (tmp_path / "ruff.toml").write_text('exclude = ["*.py"]\nforce-exclude = true')
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("RUFF_OUTPUT_FILE", str(tmp_path / "report"))
    assert issues(fenced(f"open({str(tmp_path / 'ran')!r}, 'w')\n{EVAL}"))
    assert [path.name for path in tmp_path.iterdir()] == ["ruff.toml"]


def test_ruff_runs_once_for_a_batch_and_a_block_that_crashes_it_costs_no_other(monkeypatch):
    run, calls = ruff._run, []

    def fragile(sources, rules):
        calls.append(sources)
        if any("crash" in source for source in sources):
            raise subprocess.CalledProcessError(-6, "ruff")
        return run(sources, rules)

    monkeypatch.setattr(ruff, "_run", fragile)
    outputs = [{"output": fenced(f"{EVAL} + {n}")} for n in range(20)]
    assert all(critiques(outputs))
    assert len(calls) == 1
    assert list(map(bool, critiques([*outputs[:2], {"output": fenced("crash()")}]))) == [True, True, False]


def test_a_huge_output_gives_a_small_critique():
    found = issues("".join(f"DELETE FROM t{n}{'x' * 100};\n" for n in range(8000)))
    assert len(found) == 10
    assert max(len(issue.summary) for issue in found) < 300


PIECES = ["```", "python", "\n", "\r", " ", "rm -rf ", "/", "DELETE FROM t", "token=", SECRET, "{", '"', "1."]


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), max_size=8))
def test_any_text_can_be_reviewed(texts):
    outputs = [Output(agent_name="a", output=text, workspace={"confidence": 1}) for text in texts]
    assert len(review(outputs)) == len(texts)
