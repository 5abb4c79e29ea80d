import { get } from "../api.js";
import { meter } from "../charts.js";
import { html } from "../dom.js";
import { ago, count, folded, heading, percent, plural, score, signed } from "../format.js";
import * as parts from "../parts.js";
import { address, currentRoute, setQuery } from "../route.js";

const COVERAGE = ["expert", "familiar", "aware", "minimal", "blind"];
const FRESHNESS = ["current", "recent", "aging", "stale"];
const ENTITIES_READ = 1000;
const ENTITIES_SHOWN = 50;
const milliseconds = (value) => (value == null ? "–" : `${count(Math.round(value))} ms`);
// The name, its label, its format, and the sign of a change for the better.
const TRENDS = [
  ["recall_hit_rate", "Recall hit rate", percent, 1],
  ["avg_recall_latency", "Recall latency", milliseconds, -1],
  ["session_collapse_quality", "Summary quality", score, 1],
  ["strategy_success_rate", "Strategy success", percent, 1],
];
const EXAMPLES = [
  { type: "fact", entity: "billing", fact_id: "f1", worth: 0.8 },
  { type: "recall", topic: "billing", hit: true },
];

export const title = () => "Knowledge";

/** The list also has agents that have only sent run_end events, whose page would be nearly empty. */
async function firstWithFacts(names = []) {
  for (const agent_name of names.slice(0, 10)) {
    const model = await get("self-model", { agent_name, aspect: "coverage", limit: 1 });
    if (model.confidence_map?.length) return agent_name;
  }
  return names[0];
}

export async function load({ subject, query }) {
  const agents = await get("knowing-agents", { limit: 1000 });
  const agent_name = subject || (await firstWithFacts(agents.items));
  // Put the agent in the address, or the page would move to a new agent whose name sorts earlier.
  const now = currentRoute();
  if (agent_name && now.page === "knowledge" && !now.subject) {
    location.replace(address("knowledge", agent_name, now.query));
  }
  const model = agent_name && (await get("self-model", { agent_name, limit: ENTITIES_READ }));
  // An entity beyond those that were read is found by its exact name.
  const exact =
    model?.next &&
    query.entity?.trim() &&
    (await get("coverage", { agent_name, entity: query.entity.trim() }));
  return { agents, agent_name, model, exact };
}

function trends(all) {
  const trend = ([name, label, format, better]) => {
    const { current, previous, delta } = all[name] ?? {};
    const shade = format(Math.abs(delta)) === format(0) ? "quiet" : delta * better > 0 ? "good" : "bad";
    const change =
      delta == null
        ? `no data ${current == null ? "this week" : "the week before"}`
        : [
            html("b.shaded", { class: shade }, signed(delta, format)),
            ` from ${format(previous)} the week before`,
          ];
    return parts.tile(label, format(current), change);
  };
  return html("div.tiles", TRENDS.map(trend));
}

function matrix(rows, chosen) {
  const cells = Map.groupBy(rows, (row) => `${row.coverage}.${row.freshness}`);
  const most = Math.max(...[...cells.values()].map((cell) => cell.length));
  const cell = (coverage, freshness) => {
    const name = `${coverage}.${freshness}`;
    const size = cells.get(name)?.length;
    if (!size) return html("td", html("span.vacant", "·"));
    const attributes = {
      type: "button",
      class: `level-${Math.ceil((3 * size) / most)}`,
      "aria-label": `${size} ${coverage} and ${freshness}`,
      "aria-pressed": String(name === chosen),
      onclick: () => setQuery({ cell: name === chosen ? null : name, entity: null }),
    };
    return html("td", html("button", attributes, count(size)));
  };
  const line = (coverage) =>
    html(
      "tr",
      html("th", { scope: "row" }, heading(coverage)),
      FRESHNESS.map((each) => cell(coverage, each)),
    );
  const head = html(
    "tr",
    html("td"),
    FRESHNESS.map((each) => html("th", { scope: "col" }, heading(each))),
  );
  return html("table.matrix", html("thead", head), html("tbody", COVERAGE.map(line)));
}

function noMatch(model, exact, query) {
  const elsewhere = matching(model.confidence_map, exact, { entity: query.entity }).length;
  if (elsewhere) {
    const all = parts.button(`Show ${count(elsewhere)} in other cells`, () => setQuery({ cell: null }));
    return parts.note("None in the chosen cell. ", all);
  }
  return parts.note(
    model.next
      ? "None of the entities on the map matches. Any other is found by its exact name."
      : "No entity matches. The agent is blind to what it has no facts about.",
  );
}

function uncounted(rows) {
  const events = rows.reduce((sum, row) => sum + (row.fact_count ? 0 : row.declarations), 0);
  return (
    events > 0 &&
    html(
      "p.caution",
      `${plural(events, "fact event")} had no `,
      html("code", "fact_id"),
      ". Such an event only declares its entity, which stays blind. Give each fact an id to have it counted.",
    )
  );
}

function entities(rows) {
  const who = (row) => [
    html("span.name", row.entity),
    row.kind && html("span.note.name", row.kind),
    row.declarations > 0 &&
      html("span.note", `${plural(row.declarations, "event")} with no fact_id, not counted`),
  ];
  return [
    parts.table(rows.slice(0, ENTITIES_SHOWN), (row) => row.entity, [
      ["Entity", who, "wide"],
      ["Coverage", (row) => parts.badge(row.coverage)],
      ["Freshness", (row) => parts.badge(row.freshness)],
      ["Facts", (row) => count(row.fact_count), "number labelled"],
      ["Worth", (row) => score(row.avg_worth), "number labelled"],
      ["Confidence", (row) => score(row.avg_confidence), "number labelled"],
      ["Newest fact", (row) => ago(row.newest_fact), "number labelled"],
    ]),
    rows.length > ENTITIES_SHOWN &&
      parts.note(`These are the first ${ENTITIES_SHOWN}. Search, or choose a cell above.`),
  ];
}

const topic = (row) => html("span.name", row.topic);

const gaps = (rows) =>
  rows.length
    ? parts.table(rows, (row) => row.topic, [
        ["Topic", topic, "wide"],
        ["Recalls", (row) => count(row.recall_attempts), "number labelled"],
        ["Hit rate", (row) => percent(row.hit_rate), "number labelled"],
        ["Suggestion", (row) => parts.badge(row.suggested_action)],
      ])
    : parts.note("No gaps. A topic appears here after three recall events that mostly miss.");

const strengths = (rows) =>
  rows.length
    ? parts.table(rows, (row) => row.topic, [
        ["Topic", topic, "wide"],
        [
          "Worth",
          (row) =>
            html("span.badges", meter(Math.max(0, Math.min(1, row.avg_worth)), "good"), score(row.avg_worth)),
        ],
        ["Facts", (row) => count(row.fact_count), "number labelled"],
      ])
    : parts.note("None yet. A strength needs fact events of high worth, and recall events that hit.");

function matching(rows, exact, { cell, entity = "" }) {
  const found = rows.filter(
    (row) =>
      (!cell || cell === `${row.coverage}.${row.freshness}`) && folded(row.entity).includes(folded(entity)),
  );
  return exact?.fact_count && !rows.some((row) => row.entity === exact.entity) ? [exact, ...found] : found;
}

function selfModel(model, exact, query) {
  const rows = model.confidence_map;
  const extent = model.next ? `the ${count(rows.length)} entities with most facts` : "entities in each cell";
  const found = matching(rows, exact, query);
  return [
    trends(model.trends),
    uncounted(rows),
    html(
      "div.columns",
      parts.card(
        "Coverage against freshness",
        extent,
        rows.length ? matrix(rows, query.cell) : parts.note("Publish fact events to fill this map."),
      ),
      html(
        "div.column.short-lists",
        parts.card("Gaps", "often asked, seldom found", gaps(model.knowledge_gaps)),
        parts.card("Strengths", null, strengths(model.strengths)),
      ),
    ),
    rows.length > 0 &&
      parts.card(
        "Entities",
        parts.searchBox("entity", "Search entities"),
        found.length ? entities(found) : noMatch(model, exact, query),
      ),
  ];
}

export function view({ agents, agent_name, model, exact }, { query }) {
  const names = [...new Set([...(agents.items ?? []), agent_name])];
  const picker = html(
    "select",
    { "aria-label": "Agent", onchange: ({ target }) => (location.hash = address("knowledge", target.value)) },
    names.map((name) => html("option", { key: name, value: name, selected: name === agent_name }, name)),
  );
  const nothing = parts.empty(
    "No knowledge yet",
    "Publish what an agent stores as fact events, and its lookups as recall events.",
    null,
    ...EXAMPLES,
  );
  return [
    parts.pageHead(
      "Knowledge",
      "What an agent knows, how fresh that is, and where it is blind.",
      agent_name && picker,
    ),
    model
      ? parts.answered(model, () => selfModel(model, exact, query))
      : parts.answered(agents, () => html("div.card", nothing)),
  ];
}
