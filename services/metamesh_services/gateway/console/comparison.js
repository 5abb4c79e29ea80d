// Two versions of an agent side by side.

import { intervals } from "./charts.js";
import { html } from "./dom.js";
import { capital, plural, sentence } from "./format.js";
import { badge, card, failure, table, tone } from "./parts.js";
import { setQuery } from "./route.js";
import { formatOf, signalName } from "./signals.js";
import { changeList } from "./verdict.js";

const WORST_FIRST = ["worse", "too_soon", "better", "no_worse"];

function estimate(row, { count, mean, low, high }) {
  const format = formatOf(row);
  if (mean == null) return html("span.note", "no values");
  return [
    html("b", format(mean)),
    html("span.note", `${format(low)} to ${format(high)}, ${plural(count, "value")}`),
  ];
}

/** `chosen` has the `baseline` and the `candidate`. Picking the other side's version swaps the two. */
function pickers(versions, chosen) {
  const picker = (label, side, other) => {
    const onchange = ({ target: { value } }) =>
      setQuery({ [side]: value, [other]: value === chosen[other] ? chosen[side] : chosen[other] });
    const names = [...new Set([...versions, chosen[side] ?? ""])];
    const option = (name) => html("option", { key: name, value: name, selected: name === (chosen[side] ?? "") }, name);
    return html("label", label, html("select", { "aria-label": capital(side), onchange }, names.map(option)));
  };
  return html("div.pickers", picker("Compare", "candidate", "baseline"), picker("against", "baseline", "candidate"));
}

/** A comparison covers all that two versions ever gave, so "worse" may be about something that is over. */
function caveat({ verdict, candidate }, { releases }, { state }) {
  if (releases.some((each) => each.agent_version === candidate && each.is_retired)) {
    return [html("span.name", candidate), " no longer runs."];
  }
  return (
    verdict === "worse" &&
    state !== "regressed" &&
    "The agent is not regressed now against its own baseline. This compares all that the two versions gave."
  );
}

/** `agent` is the watchdog's answer about the agent, and `row` its row. */
export function comparison(answer, agent, row, query) {
  const choice = pickers(agent.versions, answer.error ? query : answer);
  if (answer.error) return card("Versions", choice, failure(answer.error));
  const isPartial = answer.verdict === "no_worse" && answer.unmeasured.length > 0;
  const past = caveat(answer, agent, row);
  const list = (title, lines) => lines.length > 0 && html("div", html("h3", title), changeList(lines));
  const rows = answer.signals.toSorted(
    (a, b) => WORST_FIRST.indexOf(a.verdict) - WORST_FIRST.indexOf(b.verdict),
  );
  const name = (row) => [
    html("span.name", signalName(row.signal)),
    html("span.note.name", row.protocol_name),
  ];
  return card(
    "Versions",
    choice,
    html(
      "div.compared",
      html(
        "p.badges",
        isPartial ? badge("partial", "no worse where measured") : badge(answer.verdict),
        html("span.text", answer.summary),
      ),
      past && html("p", html("b", past)),
      list("Its verdict", answer.graded ? [answer.graded] : []),
      list("What changed", answer.changes),
      list("Not measured", answer.unmeasured.map(sentence)),
    ),
    table(rows, (row) => JSON.stringify([row.signal, row.protocol_name]), [
      ["Signal", name, "medium"],
      [answer.baseline, (row) => estimate(row, row.baseline), "labelled"],
      [answer.candidate, (row) => estimate(row, row.candidate), "labelled"],
      [
        "Means, with 95% intervals",
        (row) =>
          intervals(row.baseline, row.candidate, row.verdict === "too_soon" ? "accent" : tone(row.verdict)),
      ],
      [`${answer.candidate} is`, (row) => badge(row.verdict)],
    ]),
  );
}
