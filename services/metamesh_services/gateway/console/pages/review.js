// The review queue: a person grades outputs from both sides of a question, one at a time.
// The results are a view apart, as a figure that moved with each grade would tell which side an output was from.

import { gather, get, post } from "../api.js";
import { meter } from "../charts.js";
import { html } from "../dom.js";
import { count, plural } from "../format.js";
import { agentLink, card, choice, empty, failure, pageHead } from "../parts.js";
import { mayControl } from "../rights.js";
import { refresh } from "../route.js";
import { changeName, FEWEST_GRADES, verdictCard } from "../verdict.js";

/** Each is `[key, label, score]`. */
const GRADES = [
  ["1", "Wrong", 0],
  ["2", "Poor", 0.25],
  ["3", "Fair", 0.5],
  ["4", "Good", 0.75],
  ["5", "Right", 1],
  ["S", "Skip", null],
];

/** This reader's work on one question. */
let sitting = {};

export const title = ({ subject }) => `Review ${subject}`;

const showsResults = (query) => query.show === "results";

export const load = ({ subject: agent_name, query }) =>
  gather({
    queue: get("review", { agent_name }),
    agent: showsResults(query) && get("agent", { agent_name }),
  });

/** A batch is finished before the next is taken, as it is within a batch that the sides are shuffled. */
function nextItem({ question, items }) {
  if (sitting.id !== question.id) {
    sitting = { id: question.id, batch: [], done: new Set(), graded: 0, earlier: question.reviewed };
  }
  const next = () => sitting.batch.find((item) => !sitting.done.has(item.id));
  if (!next()) sitting.batch = items;
  return next();
}

async function grade(agent_name, item, score) {
  const own = sitting;
  // A second press must not count for an output that is not on the screen yet.
  if (own.isSending || own.done.has(item.id)) return;
  own.isSending = true;
  try {
    await post("review", { agent_name, item_id: item.id, score });
    own.done.add(item.id);
    own.graded += score === null ? 0 : 1;
    own.error = null;
    scrollTo(0, 0);
  } catch (error) {
    own.error = `that grade was not stored: ${error.message}`;
  }
  own.isSending = false;
  refresh();
}

function progress(question) {
  // The watchdog counts a grade a moment after it has taken it.
  const total = Math.max(question.reviewed, sitting.earlier + sitting.graded);
  const skipped = sitting.done.size - sitting.graded;
  const next = question.is_unverified
    ? total < FEWEST_GRADES
      ? `A verdict from people takes at least ${FEWEST_GRADES}.`
      : "There is no verdict yet: more grades will tell."
    : question.verdict
      ? "There is a verdict, under Results. More grades check it."
      : "The question was closed without a verdict.";
  return html(
    "div.progress",
    meter(Math.min(1, total / FEWEST_GRADES)),
    html(
      "p.note",
      { role: "status" },
      html("b", `${plural(total, "output")} graded`),
      sitting.done.size > 0 && `, ${count(sitting.graded)} by you`,
      skipped > 0 && `, and ${count(skipped)} skipped`,
      `. ${next}`,
    ),
  );
}

function grading(agent_name, item) {
  const option = ([key, label, score]) =>
    html(
      "button.button",
      {
        type: "button",
        "aria-keyshortcuts": key,
        // The second half of a double click would land on the next output.
        onclick: (event) => event.detail > 1 || grade(agent_name, item, score),
      },
      label,
      html("kbd", { "aria-hidden": "true" }, key),
    );
  const text = (value, missing) => value || html("i.note", missing);
  return [
    card(
      "How good is this answer?",
      "a grade is final",
      html(
        "dl.item",
        { key: item.id },
        html("dt", "Task"),
        html("dd.text.task", text(item.task, "The agent sent no task.")),
        html("dt", "Answer"),
        html("dd.text.output", text(item.output, "The answer is empty.")),
      ),
    ),
    sitting.error && failure(sitting.error),
    mayControl()
      ? html("div.grades", { key: "grades", role: "group", "aria-label": "Grade" }, GRADES.map(option))
      : html("p.caution", "Your token is read only. Grading needs the role operate."),
  ];
}

function results(agent) {
  if (agent.error) return failure(agent.error);
  const row = agent.signals.find((each) => each.state === "regressed") ?? agent.signals[0];
  return row?.question && verdictCard(row.question, row, agent, { hasLink: false });
}

export function view({ queue, agent }, { subject: name, query }) {
  if (queue.error) {
    const none = "The queue fills when the agent has a new version or model, or changes its behaviour.";
    return [
      pageHead("Review", agentLink(name)),
      queue.status === 404 ? html("div.card", empty("Nothing to review", none)) : failure(queue.error),
    ];
  }
  const item = nextItem(queue);
  const waiting = queue.note ?? "Every output that can be compared has been reviewed. New ones appear as they come.";
  return html(
    "div.review",
    pageHead(
      "Review",
      [agentLink(name), " · ", changeName(queue.question), ". Outputs from before and after it are shuffled."],
      choice("show", "Show", showsResults(query) ? "results" : "outputs", [
        ["outputs", "Outputs"],
        ["results", "Results"],
      ]),
    ),
    progress(queue.question),
    agent ? results(agent) : item ? grading(name, item) : html("div.card", empty("No output is waiting", waiting)),
  );
}
