// What operators and recovery have left in force: switches of model, and silences.

import { endSwitch, liftSilence } from "./controls.js";
import { html } from "./dom.js";
import { ago, at, count } from "./format.js";
import { agentLink, badge, card, pager, table } from "./parts.js";
import { currentRoute } from "./route.js";
import { incidentLink } from "./situation.js";

const until = (time) => [at(time), html("span.note", ago(time))];

export const switchList = ({ items, next, total }) =>
  (items?.length > 0 || currentRoute().query.switches) &&
  card(
    "Standing switches",
    `${count(total)} in all`,
    table(items ?? [], (row) => row.agent_name, [
      ["Agent", (row) => agentLink(row.agent_name), "lead"],
      [
        "Fallback",
        (row) =>
          html("div.badges", incidentLink(row, row.model), badge(row.applied ? "applied" : "not_confirmed")),
        "medium",
      ],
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

export const switchNotice = (standing) =>
  standing &&
  html(
    "div.caution.teal.with-tools",
    html(
      "p",
      html(
        "b",
        standing.applied ? "On its fallback, " : "Told to switch to ",
        html("span.name", standing.model),
      ),
      standing.applied
        ? ". The primary is tried again at "
        : ", which it has not confirmed. The order runs out at ",
      at(standing.until),
      ".",
    ),
    endSwitch(standing),
  );
