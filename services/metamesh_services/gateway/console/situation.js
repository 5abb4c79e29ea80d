// An incident in brief: which agent, what changed, since when, and what was done.

import { html } from "./dom.js";
import { ago, at, heading, localised, plural } from "./format.js";
import { agentLink, badge, table, tone } from "./parts.js";
import { address } from "./route.js";
import { segmentChip, troubleName } from "./signals.js";

const URGENCY = ["escalated", "open", "mitigating", "resolved"];

export const worstFirst = (incidents) =>
  incidents.toSorted((a, b) => URGENCY.indexOf(a.state) - URGENCY.indexOf(b.state));

export const incidentLink = (incident, text = troubleName(incident)) =>
  html("a", { href: address("incidents", incident.incident_id) }, text);

export const subject = (incident) =>
  incident.agent_name
    ? agentLink(incident.agent_name, { protocol: incident.protocol_name })
    : html("span.name", `${plural(incident.agent_count, "agent")} on ${incident.model ?? "one model"}`);

const entries = (incident, what) => incident.timeline.filter((entry) => entry.what === what);

function beganAt(incident) {
  const since = entries(incident, "detection")[0]?.detail.evidence?.since;
  return Date.parse(since) ? since : incident.opened_at;
}

/** The actions in order with the agent's answer to the last, or else why there was none. */
function whatWasDone(incident) {
  const actions = entries(incident, "action");
  const last = actions.at(-1);
  if (!last) {
    const shared = entries(incident, "note").findLast((entry) => entry.detail.switched_to)?.detail;
    if (shared) {
      return [
        html("div.badges", html("b", "Switch model"), badge("applied")),
        html(
          "span.note",
          "to ",
          html("span.name", shared.switched_to),
          ", for ",
          incidentLink({ incident_id: shared.by }, "another incident"),
        ),
      ];
    }
    if (!incident.agent_name)
      return [html("b", "Escalated"), html("span.note", "each agent has its own incident")];
    if (!incident.timeline.length) return html("span.note", "See the actions below.");
    const notes = entries(incident, "note");
    const reason = (notes.findLast((entry) => entry.detail.withheld) ?? notes.at(-1))?.summary;
    return [
      html("b", incident.holds_switch ? "Switch model" : "No action"),
      reason && html("span.note", localised(reason)),
    ];
  }
  const { action, params, mode } = last.detail;
  const ladder = [...new Set(actions.map((entry) => heading(entry.detail.action)))].join(" → ");
  const answer = incident.timeline
    .slice(incident.timeline.indexOf(last))
    .find((entry) => entry.what === "result");
  const status =
    mode === "shadow" ? "shadow" : (answer?.detail.status ?? (action !== "escalate" && "no_answer"));
  return [
    html("div.badges", html("b", ladder), status && badge(status)),
    html(
      "span.note",
      action === "switch_model" && ["to ", html("span.name", params?.model ?? "the primary"), ", "],
      ago(last.time),
    ),
  ];
}

const scope = ({ labels, run_id, coincides_with }) => [
  !run_id && segmentChip(labels),
  Object.values(coincides_with ?? {}).map((value) => html("span.chip.name.deployed", String(value))),
];

export function situation(incident, more) {
  const part = (label, ...content) => html("div", html("dt", label), html("dd", content));
  const began = beganAt(incident);
  return html(
    "section.situation",
    { key: incident.incident_id, class: tone(incident.state), "aria-label": troubleName(incident) },
    html(
      "dl",
      part(
        "What changed",
        html("div.badges", html("b", troubleName(incident)), scope(incident)),
        html("span.note", incident.summary),
      ),
      part("Since", html("b", at(began)), html("span.note", ago(began))),
      part("What was done", whatWasDone(incident)),
      part("Now", badge(incident.state), html("span.note", more ?? ["updated ", ago(incident.updated_at)])),
    ),
  );
}

export const incidentTable = (incidents) =>
  table(incidents, (row) => row.incident_id, [
    ["State", (row) => badge(row.state)],
    ["Agent", subject, "medium lead"],
    [
      "What changed",
      (row) => [html("div.badges", incidentLink(row), scope(row)), html("span.note.clamp", row.summary)],
      "wide",
    ],
    ["What was done", whatWasDone, "medium"],
    ["Since", (row) => ago(beganAt(row)), "number labelled"],
  ]);
