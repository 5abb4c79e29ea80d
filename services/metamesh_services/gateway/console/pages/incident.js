import { get } from "../api.js";
import { accept, pause, resolve, silence } from "../controls.js";
import { html } from "../dom.js";
import { at, capital, heading, words } from "../format.js";
import { agentLink, card, empty, facts, failure, pageHead, tone } from "../parts.js";
import { address } from "../route.js";
import { troubleName } from "../signals.js";
import { incidentLink, situation, subject } from "../situation.js";

const ABOUT_A_BASELINE = ["confidence_regression", "accuracy_regression", "confidence_shift", "signal_lost"];
const STEPS = { detection: "Evidence", action: "Action", result: "Result", state: "State", note: "Note" };

export const title = () => "Incident";

export const load = (route) => get("incidents", { incident_id: route.subject });

function step({ time, what, summary, detail }) {
  const { evidence, params, ...rest } = detail;
  const shade = { detection: "bad", action: "teal" }[what] ?? tone(detail.status ?? detail.state);
  const known = facts({ ...evidence, ...params, ...rest });
  return html(
    "li",
    { class: shade },
    at(time),
    html("span.what", STEPS[what] ?? heading(what)),
    html(
      "div",
      html("p.text", capital(summary.replace(/^(\w+: )?\w+/, words))),
      known &&
        (what === "detection"
          ? known
          : what === "action" && html("details", html("summary", "Details"), known)),
    ),
  );
}

export function view(answer, _, controls) {
  const incident = answer.items?.[0];
  if (answer.error && answer.status !== 404) return [pageHead("Incident"), failure(answer.error)];
  if (!incident) {
    const all = html("a", { href: address("incidents") }, "all incidents");
    return empty("No such incident", [
      "It may have passed its retention, or its agent was forgotten. See ",
      all,
      ".",
    ]);
  }
  const { agent_name, kind, state, run_id, fleet_incident_id, agents, timeline } = incident;
  const unresolved = state !== "resolved";
  const about = [
    subject(incident),
    run_id && [" · run ", html("span.name", run_id)],
    fleet_incident_id && [
      " · part of a ",
      incidentLink({ incident_id: fleet_incident_id }, "fleet incident"),
    ],
  ];
  return [
    pageHead(
      troubleName(incident),
      about,
      unresolved && agent_name && ABOUT_A_BASELINE.includes(kind) && accept(agent_name),
      unresolved && agent_name && silence(agent_name, controls),
      unresolved && resolve(incident.incident_id),
      !controls.paused && pause(),
    ),
    situation(incident),
    agents.length > 0 &&
      card(
        "Agents affected",
        null,
        html(
          "ul.chips",
          agents.map((name) => html("li", agentLink(name))),
        ),
      ),
    card("Timeline", "oldest first", html("ol.timeline", timeline.map(step))),
  ];
}
