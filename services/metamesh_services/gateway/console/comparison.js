// Two versions of an agent side by side.

import { intervals } from "./charts.js";
import { html } from "./dom.js";
import { plural } from "./format.js";
import { badge, card, failure, table, tone } from "./parts.js";
import { formatOf, signalName } from "./signals.js";

const WORST_FIRST = ["worse", "too_soon", "better", "no_worse"];

function estimate(row, { count, mean, low, high }) {
  const format = formatOf(row);
  if (mean == null) return html("span.note", "no values");
  return [
    html("b", format(mean)),
    html("span.note", `${format(low)} to ${format(high)}, ${plural(count, "value")}`),
  ];
}

export function comparison(answer) {
  if (answer.error) return card("Versions", null, failure(answer.error));
  const rows = answer.signals.toSorted(
    (a, b) => WORST_FIRST.indexOf(a.verdict) - WORST_FIRST.indexOf(b.verdict),
  );
  const name = (row) => [
    html("span.name", signalName(row.signal)),
    html("span.note.name", row.protocol_name),
  ];
  return card(
    "Versions",
    "means, with 95% intervals",
    html("p.badges.verdict", badge(answer.verdict), html("span.text", answer.summary)),
    table(rows, (row) => JSON.stringify([row.signal, row.protocol_name]), [
      ["Signal", name, "medium"],
      [answer.baseline, (row) => estimate(row, row.baseline), "labelled"],
      [answer.candidate, (row) => estimate(row, row.candidate), "labelled"],
      [
        "Intervals",
        (row) =>
          intervals(row.baseline, row.candidate, row.verdict === "too_soon" ? "accent" : tone(row.verdict)),
      ],
      [`${answer.candidate} is`, (row) => badge(row.verdict)],
    ]),
  );
}
