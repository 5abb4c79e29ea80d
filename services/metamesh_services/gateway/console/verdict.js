// Whether a change made an agent worse: its open question, or its verdict with the figures behind it.

import { differenceChart } from "./charts.js";
import { html } from "./dom.js";
import { ago, at, count, percent, plural, score, signed, words } from "./format.js";
import { badge, tone } from "./parts.js";
import { address } from "./route.js";
import { signalName } from "./signals.js";

/** The watchdog needs 15 grades on each side before it trusts a mean. */
export const FEWEST_GRADES = 30;

const MEASURES = { "score:judge": "The judge's grade", "score:review": "People's grade", accuracy: "Accuracy" };

/** The grade of a fault, such as a refusal, is the share of outputs that do not have it. */
function measureName(signal) {
  if (Object.hasOwn(MEASURES, signal)) return MEASURES[signal];
  return signal.startsWith("score") ? signalName(signal) : `Share without: ${signalName(signal)}`;
}

const nameOf = (about) => about.name ?? about.agent_version ?? about.model;

/** What a question or a verdict is about. */
export function changeName(about) {
  const kind = { release: "Version", model: "Model", switch: "Fallback" }[about.cause];
  if (kind) return [`${kind} `, html("span.name", nameOf(about))];
  if (about.cause === "pushback") return "A rise in user pushback";
  return about.cause === "rollback" ? "The rollback" : "A change of behaviour";
}

/** After a regression's incident is resolved by hand, its next outputs decide whether it is still regressed. */
export const isRechecked = ({ state, unwell }) => state === "shifted" && unwell[0]?.kind.endsWith("_regression");

/** An agent's state. While it is on a fallback, the state and the signals are those of its primary model. */
export function stateBadge(row) {
  const { state, question, fallback } = row;
  if (fallback) return [badge("on_fallback"), state !== "shifted" && badge(state, `primary ${words(state)}`)];
  if (isRechecked(row)) return badge(state, "was regressed, rechecking");
  return state === "shifted" && question?.is_unverified ? badge(state, "changed, unverified") : badge(state);
}

const reviewLink = (agent_name, text, kind = "") =>
  html("a", { class: kind, href: address("review", agent_name) }, text);

/**
 * How a question or a verdict bears on the agent now. One that no longer describes the agent is not
 * `isCurrent`: it is grey, and its `caveat` says why, so that "worse" never stands unexplained beside "healthy".
 */
export function bearing(about, { state }, releases = []) {
  if (about.is_unverified) return { label: "unverified", shade: "warn", isCurrent: true };
  const { verdict, cause } = about;
  const past = (label, caveat) => ({ label, caveat, shade: "quiet", isCurrent: false });
  const isRetired =
    cause === "release" && releases.some((each) => each.agent_version === nameOf(about) && each.is_retired);
  if (!verdict || verdict === "unknown") {
    return past("never verified", "The change was accepted, undone or given up without a verdict.");
  }
  if (isRetired) return past(`was ${words(verdict)}`, "This version no longer runs.");
  if (verdict === "worse" && state !== "regressed") {
    return past("was worse", "The agent is not regressed now: the change was undone, avoided or accepted.");
  }
  if (verdict !== "worse" && ["regressed", "signal_lost"].includes(state)) {
    return past(`was ${words(verdict)}`, "This verdict does not cover the agent's present trouble.");
  }
  return { label: words(verdict), shade: tone(verdict), isCurrent: true };
}

const bearingBadge = ({ label, shade }) => html("span.badge", { class: shade }, label);

const change = (value) => signed(value, score);
const between = ([low, high]) => `${change(low)} to ${change(high)}`;
const hasFigures = (figures) => Boolean(figures?.interval);

const figure = (label, value, note) =>
  html("div", html("dt", label), html("dd", html("strong", value), html("span.note", note)));

/** `figures` is a verdict, or a question's estimate. */
const estimate = (figures, shade) =>
  hasFigures(figures) &&
  html(
    "div.estimate",
    html(
      "dl.figures",
      figure("Before", score(figures.before), measureName(figures.signal)),
      figure("After", score(figures.after), "from 0 to 1"),
      figure("Change", change(figures.after - figures.before), between(figures.interval)),
      figure("Graded", count(figures.judged), "outputs, of both sides"),
    ),
    differenceChart(figures.after - figures.before, figures.interval, shade, change),
  );

/** The same for a table's cell. */
export const briefEstimate = (figures) =>
  hasFigures(figures) &&
  html(
    "span.note",
    `${score(figures.before)} → ${score(figures.after)} (${between(figures.interval)}), `,
    `${count(figures.judged)} graded`,
  );

/** The judge against people, once both have graded some of the same outputs. */
function agreement({ agreement: both, estimate: now, reviewed }) {
  if (!both) return null;
  const isCorrected = now && reviewed >= FEWEST_GRADES;
  return html(
    "dl.figures.agreement",
    figure("The judge agrees with people", percent(both.share), `of ${plural(both.outputs, "output")}`),
    both.judge_difference != null && figure("By the judge alone", change(both.judge_difference), "change"),
    isCorrected
      ? figure("Corrected by people", change(now.after - now.before), between(now.interval))
      : figure("Corrected by people", "–", `needs ${FEWEST_GRADES / 2} of their grades on each side`),
  );
}

const untilWhen = ({ until }) => ["Unverified until ", at(until), " at the latest."];

/** The agent's latest question, or else its latest verdict. `agent` is the watchdog's answer. */
export const latestAbout = (row, agent) => row.question ?? agent.verdicts[0];

/** The verdict that a question was last given. */
export const verdictOf = (about, { verdicts }) =>
  about.question_id ? about : verdicts.find((each) => each.question_id === about.id);

/** `about` is a question or a verdict, and `row` the agent's row. */
export function verdictCard(about, row, agent, { hasLink = true } = {}) {
  const now = bearing(about, row, agent.releases);
  const verdict = verdictOf(about, agent);
  const question = row.question?.id === (about.question_id ?? about.id) ? row.question : null;
  const isOpen = about.is_unverified;
  const release =
    about.cause === "release" && agent.releases.find((each) => each.agent_version === nameOf(about));
  const tries = question?.ungraded > 0 && `The judge gave no grade for ${plural(question.ungraded, "output")}.`;
  return html(
    "section.situation.question",
    { key: "question", class: now.shade, "aria-label": "Is it worse?" },
    html(
      "div.card-head",
      html(
        "div",
        html("h2", "Is it worse?"),
        html(
          "p.badges",
          html("b", changeName(about)),
          bearingBadge(now),
          html("span.note", isOpen || !verdict ? ["since ", at(about.since)] : ago(verdict.timestamp)),
        ),
      ),
      question && hasLink && reviewLink(agent.agent_name, "Review outputs", isOpen ? "button primary" : "button"),
    ),
    html("p.text", about.summary),
    now.caveat && html("p", html("b", now.caveat)),
    release?.changes?.length > 0 && changeList(release.changes),
    isOpen && html("p", html("b", about.settled_by), " ", untilWhen(about), " Nobody is paged for this."),
    isOpen && hasFigures(about.estimate) && html("h3", "The grades so far, which are no verdict yet"),
    // A verdict keeps the figures that it was given on, which its summary quotes.
    estimate(isOpen ? about.estimate : verdict, now.shade),
    question && agreement(question),
    tries && html("p.note", tries),
  );
}

export const changeList = (changes) =>
  html(
    "ul.changes",
    changes.map((each) => html("li.text", each)),
  );

/** An agent's latest question, for its row in the fleet. */
export function verdictCell(row) {
  const { question, agent_name } = row;
  if (!question) return null;
  const now = bearing(question, row);
  const detail = question.is_unverified ? question.settled_by : now.caveat;
  return [
    html(
      "div.badges",
      html("b", changeName(question)),
      !question.is_unverified && bearingBadge(now),
      question.is_unverified && reviewLink(agent_name, "Review"),
    ),
    detail ? html("span.note.clamp", { title: detail }, detail) : briefEstimate(question.estimate),
  ];
}
