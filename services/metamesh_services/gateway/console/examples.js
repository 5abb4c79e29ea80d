// An incident's example outputs: a few from before its change, and a few from after.

import { html } from "./dom.js";
import { at, dollars, plain, words } from "./format.js";
import { card, note } from "./parts.js";

const TEXTS = { task: "Task", output: "Output", error: "Error" };

export const traceLink = (href) =>
  /^https?:\/\//.test(href) &&
  html("a.trace", { href, target: "_blank", rel: "noopener noreferrer" }, "Open trace");

function example(each) {
  const { time, faults, signals, labels, trace_link, output_id, run_id, trace_id } = each;
  const figures = Object.entries({ ...signals, measures: null, ...signals?.measures }).filter(
    ([, value]) => value != null,
  );
  const about = [
    ...figures.map(([name, value]) => `${name} ${name === "cost" && Number.isFinite(value) ? dollars(value) : plain(value)}`),
    ...["tool", "agent_version", "model"].filter((name) => each[name]).map((name) => plain(each[name])),
    ...Object.entries(labels ?? {}).map(([name, value]) => `${name} = ${plain(value)}`),
  ];
  const ids = Object.entries({ output: output_id, run: run_id, trace: !trace_link && trace_id }).filter(
    ([, id]) => id,
  );
  const text = ([name, label]) =>
    each[name] != null &&
    html(
      "div",
      html("dt", label),
      html(
        "dd.text",
        { class: name },
        (typeof each[name] === "string" ? each[name] : JSON.stringify(each[name])) || html("i.note", "empty"),
      ),
    );
  return html(
    "article.example",
    html(
      "div.badges",
      Date.parse(time) ? html("span.note", at(time)) : null,
      [faults ?? []].flat().map((fault) => html("span.badge.bad", words(fault))),
      html("span.byline", traceLink(trace_link)),
    ),
    html("dl", Object.entries(TEXTS).map(text)),
    html(
      "div.badges",
      about.map((fact) => html("span.chip.name", fact)),
    ),
    html("p.note.name", ids.map(([name, id]) => `${name} ${plain(id)}`).join(" · ")),
  );
}

export function examples(all) {
  if (!all.length) return null;
  const side = (title, kind, own) =>
    html(
      "section",
      { class: kind, "aria-label": title },
      html("h3", title),
      own.length ? own.map(example) : note("None was kept."),
    );
  const lacksText = all.every((each) => Object.keys(TEXTS).every((name) => each[name] == null));
  const lacksLinks = all.some((each) => each.trace_id) && !all.some((each) => each.trace_link);
  return card(
    "Examples",
    "the best outputs before the change and the worst after it, shortened and with secrets masked",
    html(
      "div.columns.examples",
      side(
        "Before",
        "before",
        all.filter((each) => each.side === "before"),
      ),
      side(
        "After",
        "after",
        all.filter((each) => each.side !== "before"),
      ),
    ),
    lacksText &&
      html(
        "p.note.hint",
        "These examples have no text. Their events had none or have expired, or ",
        html("code", "store_text"),
        " is off.",
      ),
    lacksLinks &&
      html("p.note.hint", "Set ", html("code", "recovery.trace_url"), " to link each to your tracing tool."),
  );
}
