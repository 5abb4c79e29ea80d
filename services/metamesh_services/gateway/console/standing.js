// The model switches and the silences that are in force.

import { get } from "./api.js";
import { approval, endSwitch, liftSilence } from "./controls.js";
import { html } from "./dom.js";
import { ago, at, count, percent } from "./format.js";
import { agentLink, badge, card, pager, table } from "./parts.js";
import { mayControl } from "./rights.js";
import { currentRoute } from "./route.js";
import { awaitsApproval, incidentLink, switchStatus } from "./situation.js";

const REPORTS = { failed: "It reported that the switch failed", declined: "It declined" };

const until = (time) => [at(time), html("span.note", ago(time))];

/** A page of switches, each with the `status` that its agent reported. Only its incident has a failure. */
export async function getSwitches(query) {
  const answer = await get("switches", query);
  await Promise.all(
    (answer.items ?? []).map(async (row) => {
      const { items } = row.applied ? {} : await get("incidents", { incident_id: row.incident_id });
      const report = items?.[0] && switchStatus(items[0]);
      row.status = row.applied ? "applied" : Object.hasOwn(REPORTS, report) ? report : "not_confirmed";
    }),
  );
  return answer;
}

const fallback = (row) => [
  html(
    "div.badges",
    incidentLink(row, row.model),
    badge(row.status),
    row.applied && badge(row.is_verified ? "verified" : "unverified"),
  ),
  html("span.note", row.applied ? `${percent(row.share)} of traffic` : `${percent(row.share)} was ordered`),
];

export const switchList = ({ items, next, total }) =>
  (items?.length > 0 || currentRoute().query.switches) &&
  card(
    "Standing switches",
    `${count(total)} in all`,
    table(items ?? [], (row) => row.agent_name, [
      ["Agent", (row) => agentLink(row.agent_name), "lead"],
      ["Fallback", fallback, "medium"],
      ["Expires", (row) => until(row.until), "labelled"],
      ["", endSwitch, "number"],
    ]),
    pager(next, "switches"),
  );

export function silenceList(controls) {
  const rows = Object.entries(controls.silences ?? {}).toSorted();
  return (
    rows.length > 0 &&
    card(
      "Silences",
      "no actions and no alerts",
      table(rows, ([name]) => name, [
        ["Agent", ([name]) => agentLink(name), "lead"],
        ["Until", ([, time]) => until(time), "labelled"],
        ["", ([name]) => liftSilence(name), "number"],
      ]),
    )
  );
}

const onFallback = ({ model, share, is_verified }) => [
  html("b", `${percent(share)} of its traffic is on its fallback, `, html("span.name", model)),
  is_verified
    ? ". The fallback is verified, by grades or by an operator who accepted it."
    : ". The fallback is unverified: no grades show yet that it is good enough.",
  share < 1 && " The rest stays on the primary, and the switch ends when the primary recovers.",
  " The figures of its signals are the primary's.",
];

const notOnFallback = ({ model, share, status }) => [
  html("b", `Told to move ${percent(share)} of its traffic to `, html("span.name", model)),
  `. ${REPORTS[status] ?? "It has not confirmed this"}.`,
];

export const switchNotice = (standing) =>
  standing &&
  html(
    "div.caution.with-tools",
    { key: "switch", class: standing.status === "failed" ? "bad" : "warn" },
    html(
      "p",
      standing.applied ? onFallback(standing) : notOnFallback(standing),
      [" The order expires at ", at(standing.until), standing.applied ? ", unless it is renewed." : "."],
    ),
    endSwitch(standing),
  );

/** What recovery asks a person to know or decide. A standing switch has a notice of its own. */
export function adviceNotice(incident, standing) {
  const { advice, agent_name, holds_switch } = incident;
  if (awaitsApproval(incident)) {
    const text = agent_name && advice ? advice.replace(/: metamesh approve \w+$/, ".") : "Switches await approval.";
    return html(
      "div.caution.with-tools",
      { key: `approval ${incident.incident_id}` },
      html("p", html("b.text", text), !mayControl() && " Deciding needs a token with the role operate."),
      html("div.tools", approval(incident)),
    );
  }
  return agent_name && advice && !(holds_switch && standing) && html("p.caution", html("span.text", advice));
}
