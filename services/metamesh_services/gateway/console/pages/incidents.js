import { gather, get } from "../api.js";
import { pause } from "../controls.js";
import { count } from "../format.js";
import { agentLink, answered, card, empty, note, pageHead, pager } from "../parts.js";
import { incidentTable, withMembers } from "../situation.js";

const PAGE = 25;
const ADVICE =
  "An incident opens when one of an agent's signals gets worse, its behaviour shifts, or a run gets stuck. " +
  "Publish output, outcome and step events so that these can be detected.";

export const title = () => "Incidents";

export const load = ({ query }) =>
  gather({
    unresolved: withMembers(
      get("incidents", {
        unresolved: true,
        order: "urgent",
        without_members: !query.agent,
        agent_name: query.agent,
        cursor: query.cursor,
        limit: PAGE,
      }),
    ),
    resolved: withMembers(
      get("incidents", {
        resolved: true,
        agent_name: query.agent,
        cursor: query.resolved,
        limit: PAGE,
      }),
    ),
  });

export function view({ unresolved, resolved }, { query }, controls) {
  const list = (nothing, cursor) => (page) => [
    page.items.length ? incidentTable(page.items) : nothing,
    pager(page.next, cursor),
  ];
  const hasPast = resolved.items?.length > 0 || query.resolved;
  const about = query.agent
    ? ["Incidents of ", agentLink(query.agent), "."]
    : "What went wrong, and what recovery did about it.";
  return [
    pageHead("Incidents", about, !controls.paused && pause()),
    card(
      "Unresolved",
      unresolved.unresolved > 0 && `${count(unresolved.unresolved)}, most urgent first`,
      answered(unresolved, list(hasPast ? note("None.") : empty("No incidents", ADVICE), "cursor")),
    ),
    hasPast && card("Resolved", "newest first", answered(resolved, list(note("No more."), "resolved"))),
  ];
}
