// One series' chart, with what was detected, done and deployed meanwhile.

import { timeChart } from "./charts.js";
import { heading } from "./format.js";
import { card, note } from "./parts.js";
import { formatOf, segmentChip, signalName } from "./signals.js";

const mark = (event, text) => ({ time: event.timestamp, text, major: !event.output_id && !event.run_id });

/** `agent` is the watchdog's answer about the agent. */
export function overTime(series, agent, actions) {
  const name = signalName(series.signal);
  const isConfidence = series.signal === "confidence" && !series.labels;
  const own = isConfidence && agent.signals.find((each) => each.protocol_name === series.protocol_name);
  const singles = own ? own.points.map(({ time, confidence }) => ({ time, value: confidence })) : [];
  const detections = agent.detections.filter(
    (event) =>
      !series.protocol_name || (event.protocol_name ?? series.protocol_name) === series.protocol_name,
  );
  const marks = {
    singles,
    detections: detections.map((event) => mark(event, event.summary)),
    actions: actions.map((event) => mark(event, heading(event.action))),
    deploys: agent.deploys,
  };
  return card(
    `${name} over time`,
    [segmentChip(series.labels), " ", series.protocol_name],
    series.points.length + singles.length
      ? timeChart(series, name, formatOf(series), marks)
      : note("This signal has no level to draw. A change in it is listed under Detections and actions."),
  );
}
