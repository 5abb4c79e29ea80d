import { gather, get } from "../api.js";
import { silencedUntil } from "../controls.js";
import { html } from "../dom.js";
import { ago, count, percent, plural, words } from "../format.js";
import * as parts from "../parts.js";
import { address } from "../route.js";
import { against, formatOf, segmentChip, signalName, trend } from "../signals.js";
import { incidentTable, worstFirst } from "../situation.js";
import { skippedSpans } from "../skipped.js";

const PAGE = 50;
const INCIDENTS_READ = 200;
const INCIDENTS_SHOWN = 4;
const EXAMPLE = { type: "output", agent_name: "my-agent", output: { answer: "42", self_confidence: 0.9 } };

export const title = () => "Fleet";

export const load = ({ query }) =>
  gather({
    agents: get("agents", {
      order: query.order ?? "worst",
      search: query.search,
      cursor: query.cursor,
      limit: PAGE,
    }),
    incidents: get("incidents", { unresolved: true, limit: INCIDENTS_READ }),
    skipped: get("skipped-spans"),
  });

function tiles({ agents, incidents }, query, controls) {
  const open = incidents.items;
  const tally = (rows) => count(rows?.length) + (incidents.next ? "+" : "");
  const escalated = open?.filter((row) => row.state === "escalated");
  const silenced = Object.keys(controls.silences ?? {}).length;
  const actions = controls.error ? "–" : controls.paused ? "Paused" : "On";
  return html(
    "div.tiles",
    parts.tile(query.search ? "Matching agents" : "Agents", count(agents.total), "known to the watchdog"),
    parts.tile("Unresolved incidents", tally(open), "open, mitigating or escalated", open?.length && "warn"),
    parts.tile("Escalated", tally(escalated), "waiting for a person", escalated?.length && "bad"),
    parts.tile(
      "Recovery actions",
      actions,
      `${plural(silenced, "agent")} silenced`,
      controls.paused && "warn",
    ),
  );
}

function attention({ items }) {
  const rows = worstFirst(items.filter((row) => !row.fleet_incident_id));
  const all = html("a", { href: address("incidents") }, "All incidents");
  return rows.length > 0 && parts.card("Needs attention", all, incidentTable(rows.slice(0, INCIDENTS_SHOWN)));
}

function headline({ headline: series, unwell, signals_watched }) {
  if (!series) return html("span.note", "nothing to watch yet");
  const others = unwell.slice(1).map((each) => signalName(each.signal));
  const rest = others.length
    ? `also ${[...new Set(others)].join(", ")}`
    : !unwell.length && signals_watched > 0 && `${plural(signals_watched, "signal")} steady`;
  return [
    html("div.badges", html("span.name", signalName(series.signal)), segmentChip(series.labels)),
    html("span.note", rest),
  ];
}

const level = ({ headline: series }) =>
  series?.unit && [
    html("b.shaded", { class: series.kind && parts.tone(series.state) }, formatOf(series)(series.recent)),
    html("span.note", against(series)),
  ];

function agentTable(rows, incidents, controls) {
  const troubles = Map.groupBy(incidents, (row) => row.agent_name);
  const state = (row) =>
    html(
      "span.badges",
      parts.badge(row.state),
      // A stuck run leaves the signals looking healthy.
      ["healthy", "warming_up"].includes(row.state) &&
        troubles
          .get(row.agent_name)
          ?.slice(0, 1)
          .map((incident) => parts.badge("open", words(incident.kind))),
      silencedUntil(controls, row.agent_name) && parts.badge("silenced"),
    );
  const who = (row) => [
    parts.agentLink(row.agent_name, { protocol: row.protocol_name }),
    html(
      "span.note.name",
      [row.sparkline.length > 0 && row.protocol_name, row.model].filter(Boolean).join(" · "),
    ),
  ];
  return parts.table(rows, (row) => JSON.stringify([row.agent_name, row.protocol_name]), [
    ["Agent", who, "medium"],
    ["State", state],
    ["Signal", headline, "medium"],
    ["Trend", (row) => row.headline && trend(row.headline)],
    ["Now", level, "number"],
    ["Accuracy", (row) => percent(row.accuracy), "number"],
    ["Last seen", (row) => ago(row.last_seen), "number"],
  ]);
}

export function view(data, { query }, controls) {
  const order = parts.choice("order", "Order", query.order ?? "worst", [
    ["worst", "Worst first"],
    ["name", "By name"],
  ]);
  const nobody = query.search
    ? parts.note("No agent's name contains “", query.search, "”.")
    : parts.empty(
        "No agents yet",
        "An agent appears here with its first output, outcome or finished run.",
        EXAMPLE,
      );
  const list = ({ items, next }) => [
    items.length ? agentTable(items, data.incidents.items ?? [], controls) : nobody,
    parts.pager(next),
  ];
  return [
    parts.pageHead(
      "Fleet",
      "Each agent's signals against their own baselines.",
      parts.searchBox("search", "Search agents"),
    ),
    tiles(data, query, controls),
    !query.search && !query.cursor && parts.answered(data.incidents, attention),
    parts.card("Agents", order, parts.answered(data.agents, list)),
    skippedSpans(data.skipped),
  ];
}
