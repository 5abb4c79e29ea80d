// One series' chart, with what was detected, done and deployed meanwhile.

import { behaviourShift } from "./behaviour.js";
import { html } from "./dom.js";
import { heading } from "./format.js";
import { card, note } from "./parts.js";
import { formatOf, segmentChip, signalName } from "./signals.js";
import { timeChart } from "./time-chart.js";

const GRADED_FOR_QUESTIONS = ["score:judge", "score:review"];

const mark = (event, text) => ({ time: event.timestamp, text, major: !event.output_id && !event.run_id });

/** `agent` is the watchdog's answer about the agent. */
export function overTime(series, agent, actions) {
  const name = signalName(series.signal);
  if (!series.unit) {
    const shift = agent.detections.find(
      (event) => event.kind === "behaviour_shift" && event.signal === series.signal,
    );
    return shift
      ? behaviourShift(shift)
      : card(name, null, note("No change has been detected. If one is, it is charted here."));
  }
  const isConfidence = series.signal === "confidence" && !series.labels;
  const own = isConfidence && agent.signals.find((each) => each.protocol_name === series.protocol_name);
  const singles = own ? own.points.map(({ time, confidence }) => ({ time, value: confidence })) : [];
  const detections = agent.detections.filter(
    (event) =>
      !series.protocol_name || (event.protocol_name ?? series.protocol_name) === series.protocol_name,
  );
  const marks = {
    singles,
    // A segment's own series starts only at the agent's first failure, so this shows what came before.
    whole:
      series.labels &&
      agent.series.find(
        (each) =>
          !each.labels && each.signal === series.signal && each.protocol_name === series.protocol_name,
      ),
    detections: detections.map((event) => mark(event, event.summary)),
    actions: actions.map((event) => mark(event, heading(event.action))),
    deploys: agent.deploys,
  };
  return card(
    `${name} over time`,
    [segmentChip(series.labels), " ", series.protocol_name],
    series.points.length + singles.length
      ? timeChart(series, name, formatOf(series), marks)
      : note("There are no values to draw yet."),
    actions.some((event) => event.action === "switch_model" && event.mode === "enforce") &&
      html("p.note.hint", "During a switch the line has only the primary's outputs."),
    GRADED_FOR_QUESTIONS.includes(series.signal) &&
      html("p.note.hint", "Outputs that were picked for a question count in its verdict, and are not charted."),
    series.unit === "amount" &&
      html(
        "p.note.hint",
        "The line is the mean, which a few large values can raise. A “typical” figure is the geometric mean, which they hardly move.",
      ),
  );
}
