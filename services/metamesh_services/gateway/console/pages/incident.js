import { accept } from "../accepting.js";
import { gather, get } from "../api.js";
import { behaviourShift } from "../behaviour.js";
import { pause, resolve, silence } from "../controls.js";
import { html } from "../dom.js";
import { examples, traceLink } from "../examples.js";
import { at, capital, count, heading, localised, words } from "../format.js";
import { impactCard } from "../impact.js";
import { notesCard } from "../notes.js";
import { overTime } from "../over-time.js";
import { agentLink, answered, card, empty, facts, failure, pageHead, pager, tile, tone } from "../parts.js";
import { seesFleet } from "../rights.js";
import { address } from "../route.js";
import { segmentName, seriesId } from "../signals.js";
import {
  incidentLink,
  incidentName,
  incidentTable,
  situation,
  subject,
  withMembers,
  worstFirst,
} from "../situation.js";
import { adviceNotice, getSwitches, switchNotice } from "../standing.js";
import { isRechecked, verdictCard } from "../verdict.js";

const STEPS = { detection: "Evidence", action: "Action", result: "Result", state: "State", note: "Info" };
const MEMBERS = 25;
// For incidents that name no signal.
const SIGNALS = {
  confidence_regression: "confidence",
  confidence_shift: "confidence",
  accuracy_regression: "accuracy",
};

export const title = () => "Incident";

export async function load({ subject: incident_id, query }) {
  const answer = await withMembers(get("incidents", { incident_id }));
  const incident = answer.items?.[0];
  if (!incident) return { answer };
  const { agent_name } = incident;
  if (!agent_name) {
    return {
      incident,
      members: await get("incidents", {
        fleet_incident_id: incident_id,
        cursor: query.cursor,
        limit: MEMBERS,
      }),
    };
  }
  return gather({
    incident,
    agent: get("agent", { agent_name }),
    actions: get("actions", { agent_name, limit: 100 }),
    switches: getSwitches({ agent_name }),
  });
}

/** Only these entries begin with an action's or a state's name. The others may begin with a user's text. */
const worded = (what, summary) =>
  ["action", "result", "state"].includes(what)
    ? capital(summary.replace(/^\w+(: (switch_model|\w+$))?/, words))
    : localised(summary);

/** One entry of the timeline. Its evidence is shown unfolded if the incident has no examples. */
function step({ time, what, summary, detail }, hasExamples) {
  const { evidence, params, ...rest } = detail;
  const shade = { detection: "bad", action: "teal" }[what] ?? tone(detail.status ?? detail.state);
  const known = facts({ ...evidence, features: null, ...params, ...rest });
  return html(
    "li",
    { class: shade },
    at(time),
    html("span.what", STEPS[what] ?? heading(what)),
    html(
      "div",
      html("p.text", worded(what, summary)),
      what === "detection" && !hasExamples
        ? known
        : known &&
            ["detection", "action"].includes(what) &&
            html("details", html("summary", "Details"), known),
    ),
  );
}

function where({ labels, run_id, coincides_with, model }) {
  const { agent_version, model: newModel } = coincides_with ?? {};
  const segment = segmentName(labels);
  return html(
    "div.tiles.where",
    run_id
      ? tile("Run", html("span.name", run_id), segment)
      : tile(
          "Segment",
          html("span.name", segment || "The whole agent"),
          segment ? "the change is in this part of its work" : "no single segment explains it",
        ),
    !run_id &&
      tile(
        "Version",
        html("span.name", String(agent_version ?? "–")),
        agent_version ? "arrived with the change" : "no new version came with the change",
      ),
    tile(
      "Model",
      html("span.name", String(newModel ?? model ?? "–")),
      newModel ? "arrived with the change" : model ? "in use at the time" : "its events name no model",
    ),
  );
}

function chart(incident, agent, actions) {
  const id = seriesId({ signal: incident.signal ?? SIGNALS[incident.kind], labels: incident.labels });
  const series = agent.series?.find(
    (each) => seriesId(each) === id && each.protocol_name === incident.protocol_name,
  );
  return series?.points.length > 0 && overTime(series, agent, actions.items ?? []);
}

function shift({ timeline }) {
  const entry = timeline.find(
    ({ what, detail }) => what === "detection" && detail.kind === "behaviour_shift",
  );
  return entry && behaviourShift({ summary: entry.summary, evidence: entry.detail.evidence });
}

/** The verdict that belongs to this incident, or else the question that its shift has left open. */
function questionOf({ incident_id, timeline, coincides_with, kind, state }, { question }, { verdicts }) {
  const asked = timeline.map((entry) => entry.detail.evidence?.question_id);
  const isOwn = (each) =>
    each.incident_id === incident_id ||
    asked.includes(each.question_id) ||
    (each.verdict === "worse" && each.agent_version && each.agent_version === coincides_with?.agent_version);
  const isWaiting = state !== "resolved" && kind.endsWith("_shift") && question?.is_unverified;
  if (isWaiting) return question;
  // A later question about the repaired agent must not stand in for the one that found it worse.
  const own = verdicts.filter(isOwn);
  const first = own.findLast((each) => each.verdict === "worse") ?? own[0];
  return first && verdicts.find((each) => each.question_id === first.question_id);
}

/** Resolving an incident says nothing of the agent, so the page says how the agent stands. */
function presentTrouble(row) {
  const { agent_name, protocol_name, state, question, fallback } = row;
  const trouble =
    (fallback && "is on its fallback now") ||
    { regressed: "is regressed now", signal_lost: "is without a usable confidence now" }[state] ||
    (isRechecked(row) && "has not been seen to recover. If its next outputs are bad, a new incident opens") ||
    (question?.is_unverified && "is changed and unverified now");
  const agent = agentLink(agent_name, { protocol: protocol_name });
  return trouble && html("p.caution", "This incident is resolved, but ", agent, ` ${trouble}.`);
}

function fleetMembers({ agent_count, model }, members) {
  const list = ({ items, next }) => [incidentTable(worstFirst(items)), pager(next)];
  return [
    html(
      "div.tiles",
      tile("Agents affected", count(agent_count), model ?? "their events name no model"),
      tile("Still unresolved", count(members.unresolved), "of those agents", members.unresolved && "warn"),
      tile("Escalated", count(members.escalated), "of those agents", members.escalated && "bad"),
      tile(
        "Resolved",
        count(members.error ? null : agent_count - members.unresolved),
        "of those agents",
      ),
    ),
    card("Agents affected", "each with its most urgent incident", answered(members, list)),
  ];
}

export function view({ answer, incident, members, agent, actions, switches }, _, controls) {
  if (answer?.error && answer.status !== 404) return [pageHead("Incident"), failure(answer.error)];
  if (!incident) {
    const all = html("a", { href: address("incidents") }, "all incidents");
    return empty("No such incident", [
      "It may have expired, or its agent was forgotten",
      seesFleet() ? ". See " : " or is not covered by your token. See ",
      all,
      ".",
    ]);
  }
  const { agent_name, state, run_id, fleet_incident_id, timeline } = incident;
  const unresolved = state !== "resolved";
  const standing = switches?.items?.[0];
  const row = agent?.signals?.find((each) => each.protocol_name === incident.protocol_name) ?? agent?.signals?.[0];
  const asked = row && !run_id && questionOf(incident, row, agent);
  const about = [
    subject(incident),
    fleet_incident_id && [
      " · part of a ",
      seesFleet() ? incidentLink({ incident_id: fleet_incident_id }, "fleet incident") : "fleet incident",
    ],
    incident.trace_link &&
      !incident.examples.some((each) => each.trace_link) && [" · ", traceLink(incident.trace_link)],
  ];
  return [
    pageHead(
      incidentName(incident),
      about,
      unresolved && !run_id && row && accept(agent, standing),
      unresolved && agent_name && silence(agent_name, controls),
      unresolved && resolve(incident, standing),
      !controls.paused && pause(),
    ),
    situation(incident),
    adviceNotice(incident, standing),
    incident.holds_switch && switchNotice(standing),
    !unresolved && !run_id && row && presentTrouble(row),
    asked && verdictCard(asked, row, agent),
    members
      ? fleetMembers(incident, members)
      : [where(incident), shift(incident), examples(incident.examples), chart(incident, agent, actions)],
    impactCard(incident),
    notesCard(incident),
    card(
      "Timeline",
      "oldest first",
      html(
        "ol.timeline",
        timeline.map((entry) => step(entry, incident.examples.length > 0)),
      ),
    ),
  ];
}
