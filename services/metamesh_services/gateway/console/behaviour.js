// A behaviour shift's chart: each feature that its summary names, before and after.

import { bars } from "./charts.js";
import { html } from "./dom.js";
import { amount, at } from "./format.js";
import { card, note } from "./parts.js";

function feature({ title, before, after }) {
  const bar = (label, value, shade) => ({
    label,
    share: value / (Math.max(before, after) || 1),
    text: amount(value),
    shade,
  });
  return html(
    "div",
    html("h3.name", title),
    bars([bar("Before", before, "quiet"), bar("After", after, "warn")]),
  );
}

/** `shift` is a detection's `summary` and `evidence`. */
export function behaviourShift({ summary, evidence }) {
  // Anyone may publish a detection, so its evidence can have any shape.
  const features = [evidence?.features]
    .flat()
    .filter((each) => typeof each?.title === "string" && each.before >= 0 && each.after >= 0);
  return card(
    "Before and after",
    ["typical values", Date.parse(evidence?.since) ? [", around the change at ", at(evidence.since)] : null],
    html("p.text.verdict", summary),
    features.length
      ? html("div.segments", features.map(feature))
      : note("This change has no figures to chart. Compare the examples in its incident."),
  );
}
