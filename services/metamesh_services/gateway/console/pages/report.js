// The gateway renders the report with the templates of its HTML file, which escape every value.
// So this page, alone in the console, shows markup that it has fetched.

import { ApiError, queryString } from "../api.js";
import { html } from "../dom.js";
import { agentLink, answered, choice, pageHead } from "../parts.js";
import { login, refreshLogin } from "../rights.js";
import { address } from "../route.js";

const PERIODS = [1, 7, 30, 90].map((days) => [`${days}d`, days === 1 ? "1 day" : `${days} days`]);
const FILES = { html: ["HTML", "html"], markdown: ["Markdown", "md"], json: ["JSON", "json"] };
// A report reads every agent's history, so the page's refreshes reuse it for this long.
const REUSE_MS = 60_000;
const TIMEOUT_MS = 120_000;

let latest = {};

const url = ({ subject, query }, format) =>
  `api/metacognition/report${queryString({ agent_name: subject, since: query.since, until: query.until, format })}`;

async function fetchReport(route) {
  const options = { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(url(route, "fragment"), options).catch(() => {
    throw new ApiError(0, "the gateway does not answer");
  });
  if (response.ok) {
    const content = new DOMParser().parseFromString(await response.text(), "text/html").querySelector(".report");
    // The status makes the header say "Degraded" while a worker's part is missing.
    return { content, status: content.querySelector(".failure") ? 503 : 200 };
  }
  const error = (await response.json().catch(() => null))?.error?.message;
  if ([401, 429].includes(response.status)) throw new ApiError(401, error);
  if (!error) throw new ApiError(0, `the gateway answered HTTP ${response.status}`);
  return { error, status: response.status };
}

// Signing in or out refreshes the page under the same address, and must not show the last token's report.
const keyOf = (route) => JSON.stringify([url(route), login]);
addEventListener("hashchange", () => (latest = {}));

export const title = ({ subject }) => (subject ? `Report on ${subject}` : "Fleet report");

export async function load(route) {
  await refreshLogin();
  const isReusable = latest.key === keyOf(route) && Date.now() - latest.time < REUSE_MS;
  if (isReusable) return { report: latest.report };
  const report = await fetchReport(route);
  latest = report.status === 200 ? { key: keyOf(route), time: Date.now(), report } : {};
  return { report };
}

export function view({ report }, route) {
  const { subject, query } = route;
  const download = ([format, [label, extension]]) =>
    html("a.button", { href: url(route, format), download: `metamesh-report.${extension}` }, label);
  const links = [agentLink(subject), " · ", html("a", { href: address("report", "", query) }, "Fleet report")];
  return [
    pageHead(
      html("span.name", title(route)),
      subject && links,
      choice("since", "Period", query.since ?? "7d", PERIODS),
      !report.error && Object.entries(FILES).map(download),
    ),
    answered(report, ({ content }) => document.importNode(content, true)),
  ];
}
