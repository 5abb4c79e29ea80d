// The model switches and the silences that are in force.

import { get } from "./api.js";
import { endSwitch, liftSilence } from "./controls.js";
import { html } from "./dom.js";
import { ago, at, count } from "./format.js";
import { agentLink, badge, card, pager, table } from "./parts.js";
import { currentRoute } from "./route.js";
import { incidentLink, switchStatus } from "./situation.js";

const until = (time) => [at(time), html("span.note", ago(time))];

/** A page of switches, each with the `status` that its agent reported. Only its incident has a failure. */
export async function getSwitches(query) {
  const answer = await get("switches", query);
  await Promise.all(
    (answer.items ?? []).map(async (row) => {
      const { items } = row.applied ? {} : await get("incidents", { incident_id: row.incident_id });
      row.status = row.applied ? "applied" : (items?.[0] && switchStatus(items[0])) || "not_confirmed";
    }),
  );
  return answer;
}

export const switchList = ({ items, next, total }) =>
  (items?.length > 0 || currentRoute().query.switches) &&
  card(
    "Standing switches",
    `${count(total)} in all`,
    table(items ?? [], (row) => row.agent_name, [
      ["Agent", (row) => agentLink(row.agent_name), "lead"],
      ["Fallback", (row) => html("div.badges", incidentLink(row, row.model), badge(row.status)), "medium"],
      ["Until", (row) => until(row.until), "labelled"],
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

const REPORTS = { failed: "It reported that the switch failed", declined: "It declined" };

export const switchNotice = (standing) =>
  standing &&
  html(
    "div.caution.with-tools",
    { class: standing.status === "failed" ? "bad" : "teal" },
    html(
      "p",
      html(
        "b",
        standing.applied ? "On its fallback, " : "Told to switch to ",
        html("span.name", standing.model),
      ),
      standing.applied
        ? ". The primary is tried again at "
        : `. ${REPORTS[standing.status] ?? "It has not confirmed this"}. The order expires at `,
      at(standing.until),
      ".",
    ),
    endSwitch(standing),
  );
