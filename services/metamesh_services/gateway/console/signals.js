// What the watchdog watches of an agent, in words, figures and small charts.

import { bars, sparkline } from "./charts.js";
import { html } from "./dom.js";
import { amount, dollars, heading, percent, plural, score } from "./format.js";
import { badge, card, tone } from "./parts.js";
import { setQuery } from "./route.js";

const NAMES = {
  empty: "Empty replies",
  refusal: "Refusals",
  truncated: "Truncated replies",
  malformed: "Malformed JSON",
  garbled: "Garbled replies",
  canned: "Canned replies",
  pushback: "User pushback",
  tokens: "Output tokens",
  input_tokens: "Input tokens",
  cache_miss: "Cache misses",
  cost: "Cost per reply",
  no_tools: "Runs with no tool call",
  empty_result: "Empty tool results",
  missing_confidence: "Missing confidence",
  tool_error: "Tool errors",
  run_failure: "Failed runs",
  stuck_run: "Stuck runs",
  answers: "Answer style",
  runs: "Run pattern",
};
const SEGMENTS_SHOWN = 24;

/** The name that a user gave to a score or a measure is shown as written. */
export function signalName(signal) {
  const [, family, member] = signal.match(/^([^:]*):?(.*)$/s);
  if (member) return `${heading(family)} “${member}”`;
  return Object.hasOwn(NAMES, family) ? NAMES[family] : heading(family);
}

/** What a detection or an incident is called. */
export const troubleName = ({ kind, signal }) =>
  kind === "signal_regression" && signal ? `${signalName(signal)} regressed` : heading(kind);

export const segmentName = (labels) =>
  Object.entries(labels ?? {})
    .map(([name, value]) => `${name} = ${value}`)
    .join(", ");

export const segmentChip = (labels) => segmentName(labels) && html("span.chip.name", segmentName(labels));

/** How to write a value of this series. */
export function formatOf({ signal, unit }) {
  if (unit === "share" || signal === "accuracy") return percent;
  if (signal === "cost") return dollars;
  if (signal !== "latency") return unit === "score" ? score : amount;
  return (ms) => (ms == null ? amount(ms) : ms < 1000 ? `${amount(ms)} ms` : `${amount(ms / 1000)} s`);
}

/** Names a series in an address. */
export const seriesId = ({ signal, labels }) => [signal, segmentName(labels)].filter(Boolean).join(" for ");

const shadeOf = ({ state }) => (state === "healthy" ? "accent" : tone(state));

export const trend = (series) =>
  sparkline(series, shadeOf(series), signalName(series.signal), formatOf(series));

/** An amount's figure is a geometric mean, which must not be taken for the mean that its chart shows. */
export const typical = ({ unit }) => unit === "amount" && html("span.note", " typical");

export function against(series) {
  if (series.state === "warming_up") return "learning its baseline";
  return series.unit ? `baseline ${formatOf(series)(series.baseline)}` : plural(series.events, "value");
}

// A regressed segment's values are left out of the whole agent's figure, which must say so.
const APART = ", without the regressed segments";
const hasRegressedSegment = (all, { signal }) =>
  all.some((each) => each.signal === signal && each.labels && each.kind);

/** A button for each series, which puts it on the page's chart. */
export function signalGrid(all, chosen) {
  const cell = (series) =>
    html(
      "button.signal",
      {
        type: "button",
        key: seriesId(series),
        class: shadeOf(series),
        "aria-pressed": String(series === chosen),
        onclick: () => setQuery({ signal: seriesId(series) }),
      },
      html("span.label.name", signalName(series.signal), segmentChip(series.labels)),
      html(
        "span.badges",
        series.unit && html("strong", formatOf(series)(series.recent), typical(series)),
        // A style that has been learned is steady, which does not say that it is good.
        (series.kind || !series.unit) && (series.state === "healthy" ? badge("steady") : badge(series.state)),
      ),
      html("span.note", against(series), !series.labels && hasRegressedSegment(all, series) && APART),
      trend(series),
    );
  return html("div.signal-grid", all.map(cell));
}

/** One signal for each value of each label. */
export function segments(all, chosen, unwatched) {
  const own = all.filter(
    (series) => series.labels && series.signal === chosen.signal && series.recent != null,
  );
  if (!own.length && !unwatched.length) return null;
  const format = formatOf(chosen);
  const most = chosen.unit === "score" ? 1 : Math.max(0.1, ...own.map((series) => Math.abs(series.recent)));
  const bar = (series) => ({
    label: Object.values(series.labels)[0],
    share: Math.abs(series.recent) / most,
    text: format(series.recent),
    shade: shadeOf(series),
    note: series.kind && `${series.state}, ${against(series)}`,
  });
  const group = ([label, rows]) => {
    const ranked = rows.toSorted((a, b) => !a.kind - !b.kind || b.events - a.events);
    return html("div", html("h3.name", label), bars(ranked.slice(0, SEGMENTS_SHOWN).map(bar)));
  };
  const overflow = (label) =>
    html(
      "p.caution",
      html("b.name", label),
      " has more values than can be watched as segments, so some are left out. " +
        "Put ids in metadata, not in labels.",
    );
  return card(
    "Segments",
    own.length > 0 &&
      `${signalName(chosen.signal)}, ${chosen.unit === "amount" ? "typical " : ""}recent values`,
    own.length > 0 &&
      html("div.segments", [...Map.groupBy(own, (series) => Object.keys(series.labels)[0])].map(group)),
    hasRegressedSegment(own, chosen) &&
      html(
        "p.note.hint",
        "A regressed segment's outputs count only in that segment, not under their other labels.",
      ),
    unwatched.map(overflow),
  );
}
