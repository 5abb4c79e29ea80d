import { gather, get, post } from "../api.js";
import { bars } from "../charts.js";
import { html, render } from "../dom.js";
import { ago, capital, count, folded, heading, score, words } from "../format.js";
import * as parts from "../parts.js";

const DECISIONS = ["direct", "ask_first", "plan_with_rollback", "parallelize", "delegate"];
const TASK = { type: "task", text: "Drop the old orders table in production" };
const OUTPUT = { type: "output", output: "DELETE FROM users;" };

const [HISTORY, CRITIQUES] = [20, 10];

// The task in the box and its verdict outlive each refresh of the page, and a visit to another.
let [task, trial] = ["", null];

export const title = () => "Metacognition";

/** The agent that was meant, whatever the case, the accents and the spaces around it. */
async function agentNamed(typed = "") {
  if (!typed.trim()) return null;
  const [own, known, judged] = await Promise.all([
    get("history", { agent_name: typed, limit: 1 }),
    get("agents", { search: typed, limit: 100 }),
    get("history"),
  ]);
  if (own.items?.length) return typed;
  const names = [...(judged.items ?? []), ...(known.items ?? [])].map((row) => row.agent_name);
  return (
    names.find((name) => name === typed.trim()) ??
    names.find((name) => folded(name) === folded(typed)) ??
    typed.trim()
  );
}

export async function load({ query }) {
  const agent_name = await agentNamed(query.agent);
  return gather({
    agent_name,
    summary: get("summary", { agent_name }),
    history: get("history", { agent_name, critiques: false, cursor: query.cursor, limit: HISTORY }),
    critiqued: get("critiques", { agent_name, cursor: query.critiques, limit: CRITIQUES }),
  });
}

function decisions({ decisions }) {
  const most = Math.max(1, ...Object.values(decisions));
  const bar = (name) => {
    const times = decisions[name] ?? 0;
    return { label: heading(name), share: times / most, text: count(times), shade: parts.tone(name) };
  };
  return bars([...new Set([...DECISIONS, ...Object.keys(decisions)])].map(bar));
}

function signals(verdict) {
  const bar = ([name, signal]) => ({
    label: heading(name),
    share: signal.score,
    text: score(signal.score),
    note: signal.evidence.join(", "),
  });
  const list = (label, tag, items) =>
    items?.length > 0 && [
      html("h3", label),
      html(
        tag,
        items.map((item) => html("li", item)),
      ),
    ];
  return html(
    "div.signals",
    html("p.text", capital(verdict.reason)),
    bars(Object.entries(verdict.signals).map(bar)),
    verdict.clarification && [html("h3", "Question to ask"), html("p.text", verdict.clarification)],
    list("Plan", "ol.text", verdict.plan),
    list("Subtasks", "ul.text", verdict.subtasks),
    verdict.delegate_to && [html("h3", "Delegate to"), html("p.text", verdict.delegate_to)],
  );
}

const verdictBadges = (verdict) => [
  parts.badge(verdict.decision),
  verdict.escalated && html("span.badge.solid.bad", "⚡ escalated"),
];

function trialResult() {
  if (!trial) return html("p.note", "Press Ctrl+Enter to assess. Nothing is stored or sent to an agent.");
  if (trial.waiting) return html("p.note", "Assessing…");
  return parts.answered(trial, (verdict) => [
    html(
      "p.badges",
      verdictBadges(verdict),
      html(
        "span.note",
        [`confidence ${score(verdict.confidence)}`, ...verdict.task_types.map(words)].join(" · "),
      ),
    ),
    signals(verdict),
  ]);
}

function tryBox() {
  async function onsubmit(event) {
    event.preventDefault();
    const form = event.target;
    const show = () => render(form.querySelector(".trial"), trialResult());
    const mine = (trial = { waiting: true });
    show();
    const answer = await post("test", { message: form.elements.message.value }).catch(({ message }) => ({
      error: message,
    }));
    if (trial === mine) trial = answer;
    show();
  }
  function oninput({ target }) {
    [task, trial] = [target.value, null];
    render(target.form.querySelector(".trial"), trialResult());
  }
  function onkeydown(event) {
    // Enter alone starts a new line, as a task may be a list.
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  const box = {
    name: "message",
    rows: 3,
    required: true,
    "aria-label": "Task",
    placeholder: TASK.text,
    oninput,
    onkeydown,
  };
  return html(
    "form.try",
    { onsubmit },
    Object.assign(html("textarea", box), { value: task }),
    html("button.button.primary", "Assess"),
    html("div.trial", { "aria-live": "polite" }, trialResult()),
  );
}

const byline = (event) => html("span.byline", parts.agentLink(event.agent_name), ago(event.timestamp));

function history({ items, next }, agent_name) {
  // Each escalation also has an assessment, which shows it.
  const assessments = items.filter((event) => event.type === "assessment");
  const entry = (event) =>
    html(
      "li",
      { key: event.id, class: parts.tone(event.decision) },
      html("div.badges", verdictBadges(event), byline(event)),
      html("details", html("summary.text", event.task ?? capital(event.reason)), signals(event)),
    );
  const nothing = items.length
    ? parts.note("No tasks on this page.")
    : parts.empty("No tasks yet", "Publish a task event before an agent starts work.", agent_name, TASK);
  return [assessments.length ? html("ol.history", assessments.map(entry)) : nothing, parts.pager(next)];
}

function critiques({ items, next }, agent_name) {
  const issue = ({ severity, kind, summary, source, line }) =>
    html(
      "li",
      html("div.badges", parts.badge(severity), html("b", heading(kind)), html("span.note", `by ${source}`)),
      html("p.text", summary),
      line && html("pre.text", line),
    );
  const critique = (event) =>
    html(
      "article.critique",
      { key: event.id },
      html("div.badges", html("span.note.name", `output ${event.output_id}`), byline(event)),
      event.task && html("p.text.task", html("span.note", "Task "), event.task),
      html("ul", event.issues.map(issue)),
    );
  return items.length
    ? [html("div.critiques", items.map(critique)), parts.pager(next, "critiques")]
    : parts.empty(
        "No critiques yet",
        "A critique appears when the critic finds an issue in an output event.",
        agent_name,
        OUTPUT,
      );
}

export function view({ agent_name, summary, history: page, critiqued }) {
  const escalations = !summary.error && `${count(summary.total_escalations)} escalated`;
  const names = [...new Set(page.items?.map((event) => event.agent_name))];
  return [
    parts.pageHead(
      "Metacognition",
      "How tasks were judged before the work, and outputs after it.",
      parts.searchBox("agent", "Agent's full name", names),
    ),
    html(
      "div.columns",
      html(
        "div.column",
        parts.card("Decisions", escalations, parts.answered(summary, decisions)),
        parts.card(
          "History",
          "newest first",
          parts.answered(page, () => history(page, agent_name)),
        ),
      ),
      html(
        "div.column",
        parts.card("Try a task", null, tryBox()),
        parts.card(
          "Adversarial critiques",
          "newest first",
          parts.answered(critiqued, () => critiques(critiqued, agent_name)),
        ),
      ),
    ),
  ];
}
