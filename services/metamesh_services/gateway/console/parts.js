// The pieces that pages are made of.

import { html } from "./dom.js";
import { heading, plain, sentence, words } from "./format.js";
import { address, currentRoute, setQuery, turnPage } from "./route.js";

const TONES = {
  good: "healthy resolved direct expert current applied verified better no_worse",
  warn: "shifted open ask_first medium aging minimal declined ask_user unverified on_fallback awaits_approval",
  bad: "regressed signal_lost escalated high blind stale failed worse",
  info: "mitigating parallelize familiar recent search_codebase",
  violet: "plan_with_rollback",
  teal: "delegate",
};

export const tone = (name) =>
  Object.keys(TONES).find((each) => TONES[each].split(" ").includes(name)) ?? "quiet";

export const badge = (name, label = words(name)) => html("span.badge", { class: tone(name) }, label);

export const agentLink = (name, query) => html("a.name", { href: address("agent", name, query) }, name);

export const button = (label, onclick, kind = "") =>
  html("button.button", { type: "button", key: label, class: kind, onclick }, label);

export const pageHead = (title, about, ...tools) =>
  html(
    "div.page-head",
    { key: "head" },
    html("div", html("h1", title), about && html("p.about", about)),
    html("div.tools", tools),
  );

export const card = (title, aside, ...content) =>
  html(
    "section.card",
    { key: title, "aria-label": title },
    html("div.card-head", html("h2", title), aside && html("div.aside", aside)),
    content,
  );

export const tile = (label, value, note, shade = "") =>
  html(
    "div.tile",
    html("span.label", label),
    html("strong", { class: shade }, value),
    html("span.note", note),
  );

export const note = (...text) => html("p.none", text);

export const failure = (message) =>
  html("p.failure", { role: "alert" }, sentence(message).replace(/\.?$/, "."));

/** Draws a worker's answer, or else its error. */
export const answered = (answer, draw) => (answer.error ? failure(answer.error) : draw(answer));

/** Says what to publish, with a command that publishes `events` for the agent that the page is about. */
export function empty(title, advice, agent_name, ...events) {
  // A quote in the agent's name is escaped in the JSON, so that it cannot end the shell's string.
  const json = (event) =>
    JSON.stringify({ ...event, agent_name: agent_name || "my-agent" }).replaceAll("'", "\\u0027");
  const lines = events.map((event) => `'${json(event)}'`).join(" \\\n  ");
  const command = `printf '%s\\n' ${lines} \\\n  | metamesh publish -`;
  return html("div.empty", html("h3", title), html("p", advice), events.length > 0 && html("pre", command));
}

/** Each column is `[title, cell(row), class]`. On a phone a row is stacked, and its figures are labelled. */
export function table(rows, key, columns) {
  const head = columns.map(([title, , kind]) => html("th", { scope: "col", class: kind }, title));
  const line = (row) =>
    html(
      "tr",
      { key: key(row) },
      columns.map(([title, cell, kind]) => html("td", { class: kind, "data-label": title }, cell(row))),
    );
  return html("div.scroll", html("table", html("thead", html("tr", head)), html("tbody", rows.map(line))));
}

export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value != null && plain(value) !== "");
  const line = ([name, value]) => html("div", html("dt", heading(name)), html("dd", plain(value)));
  return known.length > 0 && html("dl.facts", known.map(line));
}

let typing;

/** A box whose text is the query's `name`. `/` moves to it from anywhere. */
export function searchBox(name, label, suggestions = []) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && setQuery({ [name]: target.value }), 150);
  };
  const value = currentRoute().query[name] ?? "";
  const list = suggestions.length ? `${name}-suggestions` : null;
  return html(
    "label.search",
    { key: name },
    html("input", {
      type: "search",
      "aria-label": label,
      placeholder: label,
      maxlength: 256,
      value,
      list,
      oninput,
    }),
    html("kbd", { "aria-hidden": "true" }, "/"),
    list &&
      html(
        "datalist",
        { id: list },
        suggestions.map((each) => html("option", { value: each })),
      ),
  );
}

/** Buttons that set the query's `name`. Each choice is `[value, label]`. */
export function choice(name, label, chosen, choices) {
  const option = ([value, text]) =>
    html(
      "button",
      {
        type: "button",
        "aria-pressed": String(value === chosen),
        onclick: () => setQuery({ [name]: value }),
      },
      text,
    );
  return html("div.choice", { role: "group", "aria-label": label }, choices.map(option));
}

// Cursors only lead forward, so each one's predecessor is noted on the way.
const cursorBefore = new Map();

/** `name` is the query's name for this list's cursor. */
export function pager(next, name = "cursor") {
  const cursor = currentRoute().query[name];
  if (!next && !cursor) return null;
  if (next) cursorBefore.set(name + next, cursor);
  const step = (label, possible, to) =>
    html(
      "button.button",
      {
        type: "button",
        "aria-disabled": String(!possible),
        onclick: () => possible && turnPage(name, to),
      },
      label,
    );
  return html(
    "div.pager",
    step("Previous", cursor, cursorBefore.get(name + cursor)),
    step("Next", next, next),
  );
}
