// An incident in brief: which agent, what changed, since when, and what was done.

import { get } from "./api.js";
import { html } from "./dom.js";
import { ago, at, count, heading, localised, percent, plural, words } from "./format.js";
import { agentLink, badge, table, tone } from "./parts.js";
import { address } from "./route.js";
import { segmentChip, troubleName } from "./signals.js";

const URGENCY = ["escalated", "open", "mitigating", "resolved"];

export const worstFirst = (incidents) =>
  incidents.toSorted((a, b) => URGENCY.indexOf(a.state) - URGENCY.indexOf(b.state));

const entries = (incident, what) => incident.timeline.filter((entry) => entry.what === what);

// The members of resolved fleet incidents, which need not be asked for at each refresh.
const pastMembers = new Map();

/** Gives each fleet incident of an answer a page of its `members`, which hold its signals, start and actions. */
export async function withMembers(asking) {
  const answer = await asking;
  const fleets = (answer.items ?? []).filter((incident) => !incident.agent_name);
  await Promise.all(
    fleets.map(async (incident) => {
      const id = incident.incident_id;
      incident.members = pastMembers.get(id) ?? (await get("incidents", { fleet_incident_id: id })).items;
      if (incident.state === "resolved") pastMembers.set(id, incident.members);
    }),
  );
  return answer;
}

/** A fleet incident is named after its members' signals, the most common first. */
export function incidentName(incident) {
  const named = [...Map.groupBy(incident.members?.length ? incident.members : [incident], troubleName)];
  const [first, ...others] = named.toSorted((a, b) => b[1].length - a[1].length).map(([name]) => name);
  return others.length > 1 ? `${first}, and ${others.length} more` : [first, ...others].join(", ");
}

export const incidentLink = (incident, text = incidentName(incident)) =>
  html("a", { href: address("incidents", incident.incident_id) }, text);

export const subject = (incident) =>
  incident.agent_name
    ? agentLink(incident.agent_name, { protocol: incident.protocol_name })
    : html("span.name", `${plural(incident.agent_count, "agent")} on ${incident.model ?? "one model"}`);

/** When the change in the incident's title began. Other detections in its timeline have their own starts. */
function beganAt(incident) {
  if (incident.members?.length) {
    return incident.members.map(beganAt).reduce((a, b) => (Date.parse(a) <= Date.parse(b) ? a : b));
  }
  const own = entries(incident, "detection").find((entry) => entry.summary === incident.summary);
  const since = own?.detail.evidence?.since;
  return Date.parse(since) ? since : (own?.time ?? incident.opened_at);
}

/** What the agent last reported about an action. One replica's "declined" does not undo another's report. */
function statusOf(incident, { id, detail }) {
  // In advise mode the page is real, and only the agent is not told.
  if (detail.mode === "shadow") return incident.mode === "advise" ? "advise_mode" : "shadow";
  // An order that only changes a switch's share has the first order's id and a suffix, and follows an applied switch.
  const [first, isChangeOfShare] = id.split(".");
  const statuses = entries(incident, "result")
    .filter((entry) => entry.id === first)
    .map((entry) => entry.detail.status);
  return (
    statuses.findLast((status) => status !== "declined") ??
    (isChangeOfShare && "applied") ??
    statuses[0] ??
    (detail.action !== "escalate" && "not_confirmed")
  );
}

const lastSwitch = (incident) => entries(incident, "action").findLast((entry) => entry.detail.params?.model);

/** `applied`, `failed`, `declined`, `not_confirmed` or `shadow`, if the incident ordered a switch. */
export const switchStatus = (incident) => lastSwitch(incident) && statusOf(incident, lastSwitch(incident));

/** A fleet incident says that it awaits approval even after the decision, so its members are believed. */
export const awaitsApproval = ({ awaits_approval, members, agent_count }) =>
  members?.length >= agent_count ? members.some((each) => each.awaits_approval) : awaits_approval;

const heldSwitch = (label) => html("div.badges", html("b", "Switch model"), badge("awaits_approval", label));

function whatWasDoneForFleet({ members = [], agent_count }) {
  const switched = members.filter(lastSwitch);
  const waiting = members.filter((member) => member.awaits_approval).length;
  if (waiting) return heldSwitch(`${count(waiting)} awaiting approval`);
  const models = new Set(switched.map((member) => lastSwitch(member).detail.params.model));
  const tally = ([status, some]) => badge(status, `${count(some.length)} ${words(status)}`);
  if (!switched.length)
    return [html("b", "Escalate"), html("span.note", "Each agent also has its own incident.")];
  return [
    html("div.badges", html("b", "Switch model"), [...Map.groupBy(switched, switchStatus)].map(tally)),
    html(
      "span.note",
      ["to ", html("span.name", [...models].join(", "))],
      members.length < agent_count && `, among the first ${plural(members.length, "agent")}`,
    ),
  ];
}

function whyNoAction(incident) {
  const notes = entries(incident, "note");
  const shared = notes.findLast((entry) => entry.detail.switched_to)?.detail;
  if (shared) {
    const other = incidentLink({ incident_id: shared.by }, "another incident");
    return [
      html("div.badges", html("b", "Switch model"), badge("applied")),
      html("span.note", "to ", html("span.name", shared.switched_to), ", for ", other),
    ];
  }
  if (!incident.timeline.length) return html("span.note", "See the actions below.");
  const held = notes.findLast((entry) => entry.detail.withheld) ?? (incident.holds_switch && notes.at(-1));
  const warning =
    incident.kind === "behaviour_shift"
      ? "This is only a warning: a change in behaviour need not be for the worse."
      : "This is only a warning: the recovery policy has no action for it.";
  return [
    html("b", incident.holds_switch ? "Switch model" : "No action"),
    html("span.note", held ? localised(held.summary) : warning),
  ];
}

/** Each kind of action in order, with the agent's report on it, or else why there was no action. */
function whatWasDone(incident) {
  if (!incident.agent_name) return whatWasDoneForFleet(incident);
  const actions = entries(incident, "action");
  const last = actions.at(-1);
  if (incident.awaits_approval) return [heldSwitch(), html("span.note", "Nothing changes until a person decides.")];
  if (!last) return whyNoAction(incident);
  const step = ([action, repeats], index) => {
    const isSwitch = action === "switch_model";
    const status = isSwitch ? switchStatus(incident) : statusOf(incident, repeats.at(-1));
    const hasEnded = isSwitch && !repeats.at(-1).detail.params?.model;
    return [html("b", index > 0 && "→ ", heading(action)), status && badge(status), hasEnded && badge("ended")];
  };
  const { action, params } = last.detail;
  const target = params?.model
    ? ["to ", html("span.name", params.model), params.share && ` for ${percent(params.share)} of traffic`, ", "]
    : "back to the primary, ";
  return [
    html("div.badges", [...Map.groupBy(actions, (entry) => entry.detail.action)].map(step)),
    html("span.note", action === "switch_model" && target, ago(last.time)),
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
    { key: incident.incident_id, class: tone(incident.state), "aria-label": incidentName(incident) },
    html(
      "dl",
      part(
        "What changed",
        html("div.badges", html("b", incidentName(incident)), scope(incident)),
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
