// The controls that change an agent's baselines.

import { post } from "./api.js";
import { control, keepsSwitch, named, options, PAUSED_TOO } from "./controls.js";
import { html } from "./dom.js";
import { at } from "./format.js";
import { segmentName, signalName } from "./signals.js";
import { changeName } from "./verdict.js";

const LABEL = "Accept change";
const RESOLVES = " Its incidents are resolved, apart from stuck runs.";
const ERASING =
  "What it does next becomes the baseline, good or bad, and little can be detected until that is learned.";

const relearnChoice = () =>
  html(
    "div.options",
    html(
      "label",
      html("input", { type: "checkbox", name: "relearn" }),
      html("b", "Also erase its other baselines"),
      html("span.note", ERASING),
    ),
  );

const send = (agent_name, keep_switch, form) =>
  post("accept", { agent_name, keep_switch, relearn: form.has("relearn") });

function acceptOnFallback(agent_name, { model, until }) {
  const keep = [
    "Any change seen on the fallback becomes the fallback's baseline. The fallback takes all traffic, and the primary keeps its baseline and is checked against it at ",
    at(until),
    ".",
  ];
  const end = [
    "The change seen on the primary becomes its baseline, even if it is still broken. Its other signals keep theirs.",
    PAUSED_TOO,
  ];
  return control({
    label: LABEL,
    effect: [
      [named(agent_name), " is on its fallback, ", named(model), "."],
      [RESOLVES, " Which model's behaviour do you accept?"],
    ],
    field: () => [
      options("switch", ["keep", "The fallback: stay on it", keep], ["end", "The primary: go back to it", end]),
      relearnChoice(),
    ],
    send: (form) => send(agent_name, keepsSwitch(form), form),
  });
}

/** Null if nothing is waiting to be accepted. `agent` is the watchdog's answer, and `standing` any switch. */
export function accept({ agent_name, series, signals }, standing) {
  if (standing?.applied) return acceptOnFallback(agent_name, standing);
  const question = signals.find((row) => row.question?.is_unverified)?.question;
  const changed = series
    .filter((each) => each.kind)
    .map((each) => [signalName(each.signal), segmentName(each.labels)].filter(Boolean).join(" for "));
  if (!changed.length && !question) return null;
  return control({
    label: LABEL,
    effect: [
      question && [html("b", changeName(question)), " is accepted without a verdict, and its grading stops. "],
      changed.length
        ? [
            ["What ", named(agent_name), " does now becomes its baseline for: "],
            [named([...new Set(changed)].join("; ")), ". Its other signals keep their baselines."],
          ]
        : [named(agent_name), " keeps its baselines."],
      RESOLVES,
      standing && [" The order to switch to ", named(standing.model), " is withdrawn.", PAUSED_TOO],
    ],
    field: relearnChoice,
    send: (form) => send(agent_name, !standing, form),
  });
}

export const relearn = (agent_name) =>
  control({
    label: "Relearn baseline",
    kind: "danger",
    effect: [
      ["No change is waiting to be accepted. This erases every baseline of ", named(agent_name), `. ${ERASING}`],
      " A release does not need this: give it a new agent_version, and it gets a verdict.",
      RESOLVES,
    ],
    send: () => post("accept", { agent_name, keep_switch: true, relearn: true }),
  });
