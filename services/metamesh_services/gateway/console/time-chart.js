// A series' means over time. The line covers only the times at which the agent sent values.

import { across, line, plot, range, referenceOf, steadied, stretched, unitTicks, up } from "./charts.js";
import { svg } from "./dom.js";
import { clock, plural } from "./format.js";

const MARK_SLOTS = 70;
// The width of two labels that face each other.
const DEPLOY_LABELS_PX = 260;
// The agent was idle if an interval is this many times the median one, and wide enough to see.
const [IDLE_FACTOR, VISIBLE_SHARE] = [8, 0.02];
// The axis grows by at most this share to reach a mark that came after the last value.
const MARK_REACH = 0.5;

const milliseconds = (time) => new Date(time).getTime();

/** The longest interval between these times that a line may be drawn across. */
function longestInterval(times) {
  const intervals = times.slice(1).map((time, index) => time - times[index]);
  const median = intervals.toSorted((a, b) => a - b)[Math.floor((intervals.length - 1) / 2)];
  return Math.max(IDLE_FACTOR * median, VISIBLE_SHARE * (times.at(-1) - times[0]));
}

/**
 * Unbroken lines, each a list of `{time, value}`. A mean is drawn where its values end, or a change would
 * show before its cause. A mean whose end is unknown, or lies beyond an idle time, is a dot at its start.
 */
function linesOfMeans({ points }) {
  const means = steadied(points);
  const starts = means.map((mean) => milliseconds(mean.time));
  const ends = means.map((mean, index) => milliseconds(mean.until ?? (means[index + 1] ?? mean).time));
  const longest = longestInterval([...starts, ends.at(-1)]);
  const lines = [];
  let reached = -Infinity;
  for (const [index, { value, follows_gap }] of means.entries()) {
    const [start, end] = [starts[index], ends[index]];
    const isDot = means[index + 1]?.follows_gap || end - start > longest;
    if (isDot || start - reached > longest) lines.push([{ time: start, value, follows_gap }]);
    if (!isDot) lines.at(-1).push({ time: end, value });
    reached = isDot ? -Infinity : end;
  }
  return lines;
}

/** The same for single values, as a moving average. */
function linesOfValues(values) {
  const longest = longestInterval(values.map(({ time }) => time));
  const span = Math.max(1, Math.min(15, Math.round(values.length / 12)));
  const runs = [];
  for (const [index, value] of values.entries()) {
    if (!index || value.time - values[index - 1].time > longest) runs.push([]);
    runs.at(-1).push(value);
  }
  return runs.map((run) =>
    run.map(({ time }, index) => {
      const recent = run.slice(Math.max(0, index - span + 1), Math.max(span, index + 1));
      return { time, value: recent.reduce((sum, { value }) => sum + value, 0) / recent.length };
    }),
  );
}

function markers(marks, place, kind, shape) {
  // Marks that would overlap are merged, and the tooltip lists them all.
  const slots = Map.groupBy(marks, (mark) => Math.round(place(mark.time) * MARK_SLOTS));
  return [...slots.values()].map((group) => {
    const major = group.find((mark) => mark.major);
    const x = across(place((major ?? group[0]).time));
    return svg(
      "g.mark",
      { class: `${kind} ${major ? "major" : ""}` },
      svg("title", group.map((mark) => `${clock(mark.time)}  ${mark.text}`).join("\n")),
      major && svg("line", { x1: x, x2: x, y1: 0, y2: "100%" }),
      svg("svg", { x }, svg("path", { d: shape })),
    );
  });
}

/** Each deploy gets a line. Deploys whose labels would overlap share the first one's label. */
function deployMarkers(deploys, place) {
  const room = Math.min(0.6, DEPLOY_LABELS_PX / innerWidth);
  const groups = [];
  for (const deploy of deploys) {
    const last = groups.at(-1);
    if (last && place(deploy.time) - place(last[0].time) < room) last.push(deploy);
    else groups.push([deploy]);
  }
  const rule = ({ time }) =>
    svg("line", { x1: across(place(time)), x2: across(place(time)), y1: -44, y2: "100%" });
  return groups.map((group) => {
    const [share, name] = [place(group[0].time), group[0].value];
    const label =
      (name.length > 16 ? `${name.slice(0, 15)}…` : name) + (group[1] ? ` +${group.length - 1}` : "");
    const side = share > 1 - room / 2 ? { dx: -5, "text-anchor": "end" } : { dx: 5 };
    return svg(
      "g.deploy",
      svg("title", group.map((each) => `${clock(each.time)}  ${each.field} ${each.value}`).join("\n")),
      group.map(rule),
      svg("text", { x: across(share), y: -34, ...side }, label),
    );
  });
}

/**
 * `singles` are the series' newest values one by one, where those are known. `whole` is the whole agent's
 * series, if this one is a segment's. Each mark is `{time, text, major}`; a major one gets a vertical line.
 */
export function timeChart(series, name, format, { singles, whole, detections, actions, deploys }) {
  const values = singles.map(({ time, value }) => ({ time: milliseconds(time), value }));
  const older = linesOfMeans(series)
    .map((points) => points.filter(({ time }) => !values[0] || time < values[0].time))
    .filter((points) => points.length);
  const own = [...older, ...linesOfValues(values)];
  const context = whole ? linesOfMeans(whole) : [];
  const notKept = own.flatMap(([first], index) =>
    index && first.follows_gap ? [[own[index - 1].at(-1), first]] : [],
  );
  const drawn = [...own, ...context].flat();

  const times = drawn.map(({ time }) => time);
  const [start, last] = [Math.min(...times), Math.max(...times)];
  const isLate = (mark) => milliseconds(mark.time) > last + MARK_REACH * (last - start);
  const shown = (marks) => marks.filter((mark) => milliseconds(mark.time) >= start && !isLate(mark));
  const end = Math.max(
    last,
    ...shown([...detections, ...actions, ...deploys]).map((mark) => milliseconds(mark.time)),
  );
  const place = (time) => (end > start ? (milliseconds(time) - start) / (end - start) : 0.5);
  const late = (marks, noun) =>
    marks.some(isLate) && ["", `${plural(marks.filter(isLate).length, `later ${noun}`)} not shown`];

  const baseline = referenceOf(series);
  const [low, high] = range(series.unit, [...drawn.map(({ value }) => value), baseline ?? 0]);
  const height = (value) => (value - low) / (high - low);
  const path = (lines) =>
    lines
      .map((points) => `${line(points.map(({ time, value }) => [place(time), height(value)]))}h0`)
      .join("");
  const level = baseline != null && up(height(baseline));
  return plot(
    {
      kind: `tall ${shown(deploys).length ? "with-deploys" : ""}`,
      label: `${name} over time: now ${format(series.recent)}, baseline ${format(series.baseline)}`,
      xTicks:
        end > start ? unitTicks((share) => clock(start + share * (end - start))) : [[0.5, clock(start)]],
      yTicks: unitTicks((share) => format(low + share * (high - low))),
      legend: [
        values.length > 0 && ["key-dot", "One output"],
        ["key-line", series.labels ? "Mean of this segment" : "Mean"],
        context.length > 0 && ["key-line key-before", "Mean of the whole agent"],
        notKept.length > 0 && ["key-gap", "Not kept"],
        level && ["key-dashed", `Baseline ${format(baseline)}`],
        shown(detections).length > 0 && ["key-detection", "Detection"],
        shown(actions).length > 0 && ["key-action", "Action"],
        shown(deploys).length > 0 && ["key-deploy", "New version or model"],
        late(detections, "detection"),
        late(actions, "action"),
      ],
    },
    level && svg("line.reference", { x1: 0, x2: "100%", y1: level, y2: level }),
    deployMarkers(shown(deploys), place),
    stretched(
      svg("path.line.context", { d: path(context) }),
      svg("path.dots", { d: path([...older.flat(), ...values].map((point) => [point])) }),
      svg("path.line.gap", { d: path(notKept) }),
      svg("path.line.means", { d: path(own) }),
    ),
    markers(shown(detections), place, "detection", "M-5 -26h10l-5 9z"),
    markers(shown(actions), place, "action", "M0 -14l5 5l-5 5l-5 -5z"),
  );
}
