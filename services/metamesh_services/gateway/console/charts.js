// Charts in SVG. Positions are percentages, so a chart fills its card while its text keeps its size.

import { html, svg } from "./dom.js";
import { percent, plural, score } from "./format.js";

const QUARTERS = [0, 0.25, 0.5, 0.75, 1];

const across = (share) => `${(share * 100).toFixed(2)}%`;
const up = (share) => across(1 - share);
const corner = ([x, y]) => `${(x * 100).toFixed(2)} ${((1 - y) * 100).toFixed(2)}`;
const line = (points) => points.map((point, index) => (index ? "L" : "M") + corner(point)).join("");
const stretched = (...paths) => svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, paths);

/** Ticks are `[share of the axis, label]`, and each key of the legend is `[class, label]`. */
function plot({ label, xTicks, yTicks, legend, kind }, ...marks) {
  const anchor = (share) => (share === 0 ? "start" : share === 1 ? "end" : "middle");
  const axes = [
    yTicks.map(([share, text]) => [
      svg("line.grid", { x1: 0, x2: "100%", y1: up(share), y2: up(share) }),
      svg("text", { x: -8, y: up(share), dy: 4, "text-anchor": "end" }, text),
    ]),
    xTicks.map(([share, text]) =>
      svg("text", { x: across(share), y: "100%", dy: 18, "text-anchor": anchor(share) }, text),
    ),
  ];
  return html(
    "figure.chart",
    { class: kind },
    html("div.plot", svg("svg", { role: "img", "aria-label": label }, axes, marks)),
    html(
      "figcaption",
      legend.filter(Boolean).map(([key, text]) => html("span", key && html("i", { class: key }), text)),
    ),
  );
}

const unitTicks = (format) => QUARTERS.map((share) => [share, format(share)]);

/** The ends of an axis that holds these values. A share's axis reaches at least 20%, so noise looks small. */
function range(unit, values) {
  if (unit === "score") return [0, 1];
  const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  if (unit === "share") return [0, Math.max(0.2, Math.ceil(most * 5) / 5)];
  const power = 10 ** Math.floor(Math.log10((most - least) / 4 || 1));
  const ends = (step) => [Math.floor(least / step) * step, (Math.floor(least / step) + 4) * step];
  return [1, 1.5, 2, 2.5, 3, 5, 10, 20].map((size) => ends(size * power)).find(([, top]) => top >= most);
}

// An amount's baseline is a geometric mean. It is not drawn, as the arithmetic means would always lie above it.
const referenceOf = ({ unit, baseline, state }) =>
  unit === "amount" || state === "warming_up" ? null : baseline;

/** The mean of a very few values is noisy, so it is merged with the next mean. */
function steadied(points) {
  const at = points.findIndex((point, index) => point.count < points[index + 1]?.count);
  if (at < 0) return points;
  const [few, next] = points.slice(at);
  const value = (few.value * few.count + next.value * next.count) / (few.count + next.count);
  return points.toSpliced(at, 2, { ...few, value, until: next.until });
}

export { across, line, plot, range, referenceOf, steadied, stretched, unitTicks, up };

export function sparkline(series, shade, name, format) {
  const values = steadied(series.points).map((point) => point.value);
  if (values.length < 2) return null;
  const baseline = referenceOf(series);
  const [low, high] = range(series.unit, [...values, baseline ?? 0]);
  const height = (value) => (value - low) / (high - low);
  const points = values.map((value, index) => [index / (values.length - 1), height(value)]);
  const label = `${name} from ${format(values[0])} to ${format(values.at(-1))}`;
  return svg(
    "svg.sparkline",
    { class: shade, role: "img", "aria-label": label, viewBox: "0 0 100 100", preserveAspectRatio: "none" },
    svg("path.area", { d: `${line(points)}V100H0Z` }),
    baseline != null && svg("path.reference", { d: `M${corner([0, height(baseline)])}H100` }),
    svg("path.line", { d: line(points) }),
  );
}

/** Two means with their intervals, on one axis. Each is `{mean, low, high}`. */
export function intervals(before, after, shade) {
  const sides = [before, after].filter((side) => side.mean != null);
  const [least, most] = [
    Math.min(...sides.map((side) => side.low)),
    Math.max(...sides.map((side) => side.high)),
  ];
  const x = (value) => across(most > least ? (value - least) / (most - least) : 0.5);
  const whisker = ({ mean, low, high }, y, kind) =>
    mean != null &&
    svg(
      "g",
      { class: kind },
      svg("line", { x1: x(low), x2: x(high), y1: y, y2: y }),
      svg("circle", { cx: x(mean), cy: y, r: 3.5 }),
    );
  return svg(
    "svg.intervals",
    { "aria-hidden": "true" },
    whisker(before, 7, "quiet"),
    whisker(after, 20, shade),
  );
}

/** A change with its interval, on an axis that has no change in its middle. */
export function differenceChart(difference, [low, high], shade, format) {
  const reach = [0.1, 0.25, 0.5].find((each) => each >= Math.max(-low, high)) ?? 1;
  const x = (value) => across(0.5 + Math.max(-0.5, Math.min(0.5, value / reach / 2)));
  const label = (share, anchor, text) => svg("text", { x: across(share), y: 52, "text-anchor": anchor }, text);
  const said = `A change of ${format(difference)}, between ${format(low)} and ${format(high)}`;
  return svg(
    "svg.difference",
    { class: shade, role: "img", "aria-label": said },
    svg("line.axis", { x1: 0, x2: "100%", y1: 34, y2: 34 }),
    svg("line.zero", { x1: "50%", x2: "50%", y1: 2, y2: 38 }),
    svg("line.interval", { x1: x(low), x2: x(high), y1: 18, y2: 18 }),
    svg("circle", { cx: x(difference), cy: 18, r: 6 }),
    label(0, "start", `${format(-reach)} worse`),
    label(0.5, "middle", "no change"),
    label(1, "end", `better ${format(reach)}`),
  );
}

export const meter = (share, shade = "accent") =>
  svg(
    "svg.meter",
    { class: shade, "aria-hidden": "true" },
    svg("rect.track", { width: "100%", height: "100%", rx: 4 }),
    svg("rect", { width: across(share), height: "100%", rx: 4 }),
  );

/** Each bar is `{label, share, text, shade, note}`. */
export const bars = (rows) =>
  html(
    "ul.bars",
    rows.map((row) =>
      html(
        "li",
        html("span.name", row.label),
        meter(row.share, row.shade),
        html("span.number", row.text),
        row.note && html("span.note", row.note),
      ),
    ),
  );

export function distributionChart(recent, baseline) {
  const top = Math.max(0.2, Math.ceil(Math.max(...recent, ...baseline) * 5) / 5);
  const columns = (shares, kind, offset) =>
    shares.map((share, bin) =>
      svg(
        "rect",
        {
          class: kind,
          x: across((bin + offset) / shares.length),
          width: across(0.4 / shares.length),
          y: up(share / top),
          height: across(share / top),
          rx: 2,
        },
        svg(
          "title",
          `${score(bin / shares.length)} to ${score((bin + 1) / shares.length)}: ${percent(share)}`,
        ),
      ),
    );
  return plot(
    {
      label: "Distribution of confidence, now and in the baseline",
      xTicks: unitTicks(score),
      yTicks: unitTicks((share) => percent(share * top)),
      legend: [["key-now", "Now"], baseline.length > 0 && ["key-before", "Baseline"]],
    },
    columns(baseline, "before", 0.08),
    columns(recent, "now", 0.52),
  );
}

export function reliabilityChart(allBins) {
  const bins = allBins.filter((bin) => bin.count > 0);
  const most = Math.max(...bins.map((bin) => bin.count));
  const point = (bin) =>
    svg(
      "circle.bin",
      {
        cx: across(bin.confidence),
        cy: up(bin.accuracy),
        r: (3 + 4 * Math.sqrt(bin.count / most)).toFixed(1),
      },
      svg(
        "title",
        `Said ${score(bin.confidence)}, right ${percent(bin.accuracy)} of ${plural(bin.count, "time")}`,
      ),
    );
  return plot(
    {
      label: "Reliability diagram: accuracy against stated confidence",
      xTicks: unitTicks(score),
      yTicks: unitTicks(percent),
      legend: [
        ["key-line", "Accuracy by confidence"],
        ["key-dashed", "Ideal"],
      ],
    },
    svg("line.reference", { x1: 0, y1: "100%", x2: "100%", y2: 0 }),
    stretched(svg("path.line", { d: line(bins.map((bin) => [bin.confidence, bin.accuracy])) })),
    bins.map(point),
  );
}
