import { accept, relearn } from "../accepting.js";
import { gather, get } from "../api.js";
import { bars, distributionChart, reliabilityChart } from "../charts.js";
import { comparison } from "../comparison.js";
import { forget, silence, silencedUntil } from "../controls.js";
import { html } from "../dom.js";
import { errorByCoverage } from "../error-by-coverage.js";
import { ago, at, count, heading, percent, plural, score } from "../format.js";
import { overTime } from "../over-time.js";
import * as parts from "../parts.js";
import { earlierVerdicts, releaseList } from "../releases.js";
import { address } from "../route.js";
import { segmentChip, segments, seriesId, signalGrid, troubleName } from "../signals.js";
import { incidentLink, situation } from "../situation.js";
import { adviceNotice, getSwitches, switchNotice } from "../standing.js";
import { bearing, latestAbout, stateBadge, verdictCard } from "../verdict.js";

const WORST_FIRST = ["regressed", "signal_lost", "shifted", "healthy", "warming_up"];
const SITUATIONS_SHOWN = 3;
const ACTIVITY_SHOWN = 20;
const NOTHING_TO_WATCH =
  "Nothing that this agent has sent can be watched yet. Publish its outputs, outcomes or finished runs.";

export const title = ({ subject }) => subject;

export function load({ subject: agent_name, query: { baseline, candidate } }) {
  const agent = get("agent", { agent_name });
  return gather({
    agent,
    // A separate request, as any number of resolved incidents may be newer than one that is still open.
    unresolved: get("incidents", { agent_name, unresolved: true, order: "urgent", limit: SITUATIONS_SHOWN }),
    latest: get("incidents", { agent_name, limit: 1 }),
    actions: get("actions", { agent_name, limit: 100 }),
    switches: getSwitches({ agent_name }),
    compared: agent.then(
      ({ versions }) => versions?.length > 1 && get("compare", { agent_name, baseline, candidate }),
    ),
    calibration: get("calibration", { agent_name }),
    // The watchdog does not know an agent that has sent only tasks or facts.
    assessed: agent.then(({ status }) => status === 404 && get("summary", { agent_name })),
    knowing: agent.then(({ status }) => status === 404 && get("knowing-agents", { agent_name })),
  });
}

/** Protocols are never pooled, so the page shows one: the one asked for, or the worst. */
function chosenSignal(signals, protocol) {
  const rank = (signal) => WORST_FIRST.indexOf(signal.state);
  const ranked = signals.toSorted((a, b) => rank(a) - rank(b) || b.events - a.events);
  return signals.find((signal) => signal.protocol_name === protocol) ?? ranked[0];
}

function situations(unresolved, latest, signal, standing, detections = []) {
  const brief = (row) =>
    situation(row, incidentLink(row, row.examples.length ? "Examples and timeline" : "Timeline"));
  if (unresolved.items?.length) {
    const more = unresolved.unresolved - unresolved.items.length;
    const all = address("incidents", "", { agent: unresolved.items[0].agent_name });
    return [
      unresolved.items.map((row) => [brief(row), adviceNotice(row, standing)]),
      more > 0 && html("a", { href: all }, `${count(more)} more unresolved`),
    ];
  }
  // An incident that was resolved by hand leaves its signal regressed.
  const [worst] = signal?.unwell ?? [];
  const cause =
    worst &&
    detections.find(
      (event) => event.kind === worst.kind && (!event.signal || seriesId(event) === seriesId(worst)),
    );
  // A release's change of behaviour is expected, and is listed with the release.
  if (cause && !(cause.release && worst.state === "shifted")) {
    const row = { ...cause, state: signal.state, opened_at: worst.since ?? cause.timestamp, timeline: [] };
    return situation(row, unresolved.error ? "its incidents cannot be read" : "no incident is open");
  }
  // An alert's link may be followed after the trouble is over. It must not pass for an answer to a later change.
  return worst || signal?.question?.is_unverified ? null : latest.map(brief);
}

/** The whole agent's series under this protocol, and those of segments that are or were in trouble. */
function shownSeries(all, headline) {
  const rank = (series) => (series.kind ? WORST_FIRST.indexOf(series.state) : WORST_FIRST.length);
  const isHeadline = (series) => Number(Boolean(headline) && seriesId(series) === seriesId(headline));
  // Signals that have always been zero come last.
  const isFlat = (series) => Number(series.points.every((point) => point.value === 0));
  return all
    .filter((series) => !series.labels || series.kind || series.points.length)
    .toSorted(
      (a, b) =>
        isHeadline(b) - isHeadline(a) ||
        rank(a) - rank(b) ||
        isFlat(a) - isFlat(b) ||
        a.signal.localeCompare(b.signal),
    );
}

function trafficNotice(detections) {
  const shift = detections.find((event) => event.kind === "traffic_shift");
  return (
    shift &&
    html(
      "p.caution.info",
      html("b", "Traffic shift, "),
      ago(shift.timestamp),
      ". ",
      html("span.text", shift.summary),
    )
  );
}

function confidenceTiles(signal, calibration) {
  const baseline = (value, format) => (value == null ? "no baseline yet" : `baseline ${format(value)}`);
  const accuracyNote =
    signal.accuracy == null ? "needs outcomes" : baseline(signal.baseline_accuracy, percent);
  return html(
    "div.tiles",
    parts.tile("Confidence", score(signal.confidence), baseline(signal.baseline_confidence, score)),
    parts.tile("Accuracy", percent(signal.accuracy), accuracyNote),
    parts.tile(
      "Calibration error",
      score(calibration?.ece),
      `over ${plural(calibration?.outcomes ?? 0, "outcome")}`,
    ),
    parts.tile("Outputs scored", count(signal.events), signal.protocol_name),
  );
}

function reliability(answer, row) {
  if (answer.error) return parts.failure(answer.error);
  if (!row?.reliability.some((bin) => bin.count)) {
    return parts.note(
      "Publish outcome events, each with an output_id and correct, to see whether its confidence matches its accuracy.",
    );
  }
  return [
    reliabilityChart(row.reliability),
    row.informative === false && html("p.note", "Its confidence says little about whether it is right."),
  ];
}

function targets(rows) {
  if (!rows.length)
    return parts.note("Have outputs list their doubts in uncertain_about, and they are counted here.");
  const most = Math.max(...rows.map((row) => row.count));
  const bar = (row) => ({ label: row.target, share: row.count / most, text: count(row.count) });
  return html("div.stacked", bars(rows.slice(0, 6).map(bar)));
}

function activity(events) {
  const newest = events
    .toSorted((a, b) => new Date(b.timestamp) - new Date(a.timestamp))
    .slice(0, ACTIVITY_SHOWN);
  const what = (event) =>
    html(
      "span.badges",
      html("i", { class: `key-${event.type}`, title: event.type }),
      event.kind ? troubleName(event) : heading(event.action),
      event.mode === "shadow" && parts.badge("shadow"),
    );
  const scope = (event) =>
    event.output_id
      ? "one output"
      : event.run_id
        ? "one run"
        : (event.kind && segmentChip(event.labels)) || "the agent";
  return parts.table(newest, (event) => event.type + event.id, [
    ["Time", (event) => at(event.timestamp)],
    ["What", what],
    ["Why", (event) => html("span.text", event.summary ?? event.reason), "wide"],
    ["About", scope],
  ]);
}

function aboutConfidence(signal, agent, calibration) {
  const rows = (calibration.items ?? []).filter((row) => row.protocol_name === signal.protocol_name);
  const calibrated = rows.find((row) => row.model === signal.model && row.outcomes) ?? rows[0];
  return [
    confidenceTiles(signal, calibrated),
    errorByCoverage(calibration, calibrated),
    html(
      "div.columns.three",
      parts.card(
        "Distribution",
        "of confidence, against the baseline",
        signal.recent_distribution.some(Boolean)
          ? distributionChart(signal.recent_distribution, signal.baseline_distribution)
          : parts.note("No recent confidence."),
      ),
      parts.card("Reliability", calibrated?.model, reliability(calibration, calibrated)),
      parts.card("Uncertainty targets", "most frequent", targets(agent.uncertainty_targets)),
    ),
  ];
}

function watched(signal, agent, actions, wanted) {
  const all = agent.series.filter(
    (each) => (each.protocol_name ?? signal.protocol_name) === signal.protocol_name,
  );
  const shown = shownSeries(all, signal.headline);
  const chosen = shown.find((series) => seriesId(series) === wanted) ?? shown[0];
  const protocols = agent.signals.map(({ protocol_name }) => [protocol_name, protocol_name]);
  const aside =
    protocols.length > 1
      ? parts.choice("protocol", "Protocol", signal.protocol_name, protocols)
      : "each against its own baseline";
  if (!chosen) return parts.card("Signals", protocols.length > 1 && aside, parts.note(NOTHING_TO_WATCH));
  return [
    overTime(chosen, agent, actions),
    parts.card("Signals", aside, signalGrid(shown, chosen)),
    segments(all, chosen, agent.unwatched_labels),
  ];
}

function unwatched(name, { assessed, knowing }) {
  const tasks = Object.values(assessed.decisions ?? {}).reduce((sum, times) => sum + times, 0);
  const sent = [tasks > 0 && plural(tasks, "task"), knowing.items?.length > 0 && "facts or recalls"].filter(
    Boolean,
  );
  const advice = sent.length
    ? `It has sent ${sent.join(" and ")}. Publish its outputs, outcomes or steps to see them charted here.`
    : "Check the spelling of its name, or publish its first output.";
  const example = { type: "output", output: "Your order has shipped.", latency_ms: 840 };
  return html(
    "div.card",
    parts.empty(sent.length ? "No outputs yet" : "Nothing from this agent", advice, name, example),
  );
}

export function view(data, { subject: name, query }, controls) {
  const { agent, unresolved, latest, actions, calibration, switches, compared } = data;
  if (agent.status === 403) return [parts.pageHead(html("span.name", name)), parts.failure(agent.error)];
  const standing = switches.items?.[0];
  const signal = chosenSignal(agent.signals ?? [], query.protocol);
  const taken = actions.items ?? [];
  const events = [...taken, ...(agent.detections ?? [])];
  const story =
    unresolved.items?.find((row) => !row.run_id) ?? (signal?.unwell.length ? null : latest.items?.[0]);
  const silenced = silencedUntil(controls, name);
  const asked = signal && latestAbout(signal, agent);
  const verdict = asked && verdictCard(asked, signal, agent);
  // What describes the agent now comes before what is over.
  const isHeadline =
    asked &&
    bearing(asked, signal, agent.releases).isCurrent &&
    (asked.verdict === "worse" || !unresolved.escalated);
  const about = html(
    "span.badges",
    signal && stateBadge(signal),
    silenced && parts.badge("silenced", ["silenced until ", at(silenced)]),
    signal?.model && html("span.name", signal.model),
    signal?.last_seen && html("span", "last seen ", ago(signal.last_seen)),
    html("a", { href: address("incidents", "", { agent: name }) }, "Incidents"),
    html("a", { href: address("metacognition", "", { agent: name }) }, "Decisions"),
    html("a", { href: address("knowledge", name) }, "Knowledge"),
  );
  return [
    parts.pageHead(
      html("span.name", name),
      about,
      signal && (accept(agent, standing) || relearn(name)),
      silence(name, controls),
      forget(name, standing),
    ),
    unresolved.error && parts.failure(unresolved.error),
    isHeadline && verdict,
    situations(unresolved, latest.items ?? [], signal, standing, agent.detections),
    switchNotice(standing),
    !isHeadline && verdict,
    !signal && (agent.error && agent.status !== 404 ? parts.failure(agent.error) : unwatched(name, data)),
    signal && [
      trafficNotice(agent.detections),
      watched(signal, agent, taken, query.signal ?? (story?.signal && seriesId(story))),
      releaseList(agent, signal),
      compared && comparison(compared, agent, signal, query),
      earlierVerdicts(agent, asked),
      signal.points.length > 0 && aboutConfidence(signal, agent, calibration),
    ],
    events.length > 0 && parts.card("Detections and actions", "newest first", activity(events)),
  ];
}
