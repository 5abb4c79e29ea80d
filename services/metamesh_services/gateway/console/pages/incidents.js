import { get } from "../api.js";
import { pause } from "../controls.js";
import { answered, card, choice, empty, pageHead, pager } from "../parts.js";
import { incidentTable, worstFirst } from "../situation.js";

const PAGE = 50;
const ADVICE =
  "An incident opens when an agent's confidence or accuracy falls, its signal is lost, or a run gets stuck. " +
  "Publish output, outcome and step events so that these can be seen.";

export const title = () => "Incidents";

export const load = ({ query }) =>
  get("incidents", { unresolved: query.show === "unresolved", cursor: query.cursor, limit: PAGE });

export function view(incidents, { query }, controls) {
  const filter = choice("show", "Show", query.show ?? "all", [
    ["all", "All"],
    ["unresolved", "Unresolved"],
  ]);
  const nothing = empty(query.show === "unresolved" ? "No unresolved incidents" : "No incidents", ADVICE);
  const list = ({ items, next }) => [items.length ? incidentTable(worstFirst(items)) : nothing, pager(next)];
  return [
    pageHead("Incidents", "What went wrong, and what recovery did about it.", !controls.paused && pause()),
    card("Recent incidents", filter, answered(incidents, list)),
  ];
}
