import { gather, get } from "../api.js";
import { pause, silencedUntil } from "../controls.js";
import { html } from "../dom.js";
import { ago, count, percent, plural, words } from "../format.js";
import * as parts from "../parts.js";
import { address } from "../route.js";
import { against, formatOf, segmentChip, signalName, trend, typical } from "../signals.js";
import { incidentTable, withMembers } from "../situation.js";
import { skippedSpans } from "../skipped.js";
import { getSwitches, silenceList, switchList } from "../standing.js";
import { stateBadge, verdictCell } from "../verdict.js";

const PAGE = 50;
const [INCIDENTS_SHOWN, SWITCHES_SHOWN] = [5, 5];
const EXAMPLE = { type: "output", output: { answer: "42", self_confidence: 0.9 } };

export const title = () => "Fleet";

export const load = ({ query }) =>
  gather({
    agents: get("agents", {
      order: query.order ?? "worst",
      search: query.search,
      cursor: query.cursor,
      limit: PAGE,
    }),
    incidents: withMembers(
      get("incidents", {
        unresolved: true,
        order: "urgent",
        without_members: true,
        limit: INCIDENTS_SHOWN,
      }),
    ),
    switches: getSwitches({ cursor: query.switches, limit: SWITCHES_SHOWN }),
    skipped: get("skipped-spans"),
  });

function tiles({ agents, incidents, switches }, query, controls) {
  const figure = (label, value, note, shade) =>
    value == null
      ? parts.tile(label, "Unknown", "its worker does not answer", "quiet")
      : parts.tile(label, count(value), note, value && shade);
  const inForce = [
    controls.silences && `${plural(Object.keys(controls.silences).length, "agent")} silenced`,
    switches.total > 0 && `${count(switches.total)} told to switch`,
  ];
  return html(
    "div.tiles",
    figure(query.search ? "Matching agents" : "Agents", agents.total, "being watched"),
    figure("Unresolved incidents", incidents.unresolved, "a fleet incident counts as one", "warn"),
    figure("Escalated", incidents.escalated, "waiting for a person", "bad"),
    controls.error
      ? figure("Recovery actions")
      : parts.tile(
          "Recovery actions",
          controls.paused ? "Paused" : "On",
          inForce.filter(Boolean).join(", "),
          controls.paused && "warn",
        ),
  );
}

function attention({ items, unresolved }) {
  const more = unresolved - items.length;
  const all = html("a", { href: address("incidents") }, more > 0 ? `${count(more)} more` : "All incidents");
  return items.length > 0 && parts.card("Needs attention", all, incidentTable(items));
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
    html(
      "b.shaded",
      { class: series.kind && parts.tone(series.state) },
      formatOf(series)(series.recent),
      typical(series),
    ),
    html("span.note", against(series)),
  ];

function agentTable(rows, controls) {
  const isQuiet = (row) => ["healthy", "warming_up"].includes(row.state);
  const state = (row) =>
    html(
      "div.badges",
      // A stuck run leaves the signals looking healthy.
      row.incident && isQuiet(row) ? parts.badge("open", words(row.incident.kind)) : stateBadge(row),
      row.incident?.state === "escalated" && parts.badge("escalated"),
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
    ["Agent", who, "medium lead"],
    ["State", state],
    ...(rows.some((row) => row.question) ? [["Is it worse?", verdictCell, "wide roomy"]] : []),
    ["Signal", headline, "medium"],
    ["Trend", (row) => row.headline && trend(row.headline)],
    ["Now", level, "number"],
    ["Accuracy", (row) => percent(row.accuracy), "number labelled"],
    ["Last seen", (row) => ago(row.last_seen), "number labelled"],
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
        null,
        EXAMPLE,
      );
  const list = ({ items, next }) => [items.length ? agentTable(items, controls) : nobody, parts.pager(next)];
  const inForce = [switchList(data.switches), silenceList(controls)].filter(Boolean);
  return [
    parts.pageHead(
      "Fleet",
      "Each agent's signals against their own baselines.",
      parts.searchBox("search", "Search agents"),
      !controls.paused && pause(),
    ),
    tiles(data, query, controls),
    !query.search && !query.cursor && parts.answered(data.incidents, attention),
    !query.search &&
      !query.cursor &&
      inForce.length > 0 &&
      html("div.in-force", { class: inForce.length > 1 && "columns" }, inForce),
    parts.card("Agents", order, parts.answered(data.agents, list)),
    skippedSpans(data.skipped),
  ];
}
