// Error against coverage: how many answers each max_error would hold back, and the state of the agent's target.

import { across, line, plot, stretched, unitTicks, up } from "./charts.js";
import { html, svg } from "./dom.js";
import { percent, plural, score } from "./format.js";
import * as parts from "./parts.js";

const target = (share) => `${Number((share * 100).toPrecision(3))}%`;

function chart(points, promise) {
  const worst = Math.max(promise?.max_error ?? 0, ...points.map((point) => point.error));
  const top = Math.max(0.2, Math.ceil(worst * 5) / 5);
  const level = promise && up(promise.max_error / top);
  const dot = ({ threshold, coverage, error }) =>
    svg(
      "circle.bin",
      { cx: across(coverage), cy: up(error / top), r: 4 },
      svg("title", `From ${score(threshold)} up: ${percent(coverage)} presented, ${percent(error)} wrong`),
    );
  return plot(
    {
      label: "The share of presented answers that were wrong, against the share presented",
      xTicks: unitTicks(percent),
      yTicks: unitTicks((share) => percent(share * top)),
      legend: [
        ["key-line", "Wrong, by share presented"],
        promise && ["key-dashed", `Target ${target(promise.max_error)}`],
      ],
    },
    level && svg("line.reference", { x1: 0, x2: "100%", y1: level, y2: level }),
    stretched(svg("path.line", { d: line(points.map((point) => [point.coverage, point.error / top])) })),
    points.map(dot),
  );
}

function standing(promise) {
  if (!promise) {
    return [
      "To set a target, put ",
      html("code", "max_error = 0.1"),
      " under ",
      html("code", "[scorer.gate]"),
      " in ",
      html("code", "metamesh.toml"),
      " and restart the scorer. The gate then holds back answers so that at most 10% of those presented are wrong.",
    ];
  }
  const [most, lacking] = [target(promise.max_error), plural(promise.outcomes_lacking, "more outcome")];
  return {
    promised: `Promised, with 90% confidence: at most ${most} of presented answers are wrong.`,
    learning: `Nothing is presented yet: promising ${most} takes about ${lacking}.`,
    withdrawn: `The agent changed, so nothing is presented: promising ${most} again takes about ${lacking}.`,
    out_of_reach: `Nothing is presented: at these error rates, no threshold can promise ${most}.`,
  }[promise.state];
}

const whyNoChart = (row) =>
  row?.outcomes
    ? "The agent has changed, so its earlier outcomes no longer count. The chart returns with the outcomes of its new outputs."
    : "This chart needs outcomes. Publish outcome events, each with an output_id and correct.";

/** `row` is the agent's row in the scorer's `calibration` answer, if it has one. */
export function errorByCoverage(calibration, row) {
  const title = "Error against coverage";
  if (calibration.error) return parts.card(title, null, parts.failure(calibration.error));
  if (!row?.gate_outcomes) {
    return parts.card(title, null, parts.note(whyNoChart(row)), html("p.note", standing(row?.promise)));
  }
  const since = row.gate_outcomes < row.window ? " since the agent last changed" : "";
  return parts.card(
    title,
    plural(row.gate_outcomes, "outcome") + since,
    html(
      "div.columns",
      chart(row.error_by_coverage, row.promise),
      parts.table(row.target_costs, (cost) => cost.max_error, [
        ["Max error", (cost) => target(cost.max_error)],
        ["Threshold", (cost) => score(cost.threshold), "number"],
        ["Presented", (cost) => percent(cost.coverage), "number"],
      ]),
    ),
    html("p.note", standing(row.promise)),
  );
}
