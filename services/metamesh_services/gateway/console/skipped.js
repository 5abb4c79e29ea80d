// Spans that gave no event, so that a traced agent is never missing without a reason.

import { html } from "./dom.js";
import { ago, count } from "./format.js";
import { card, table } from "./parts.js";

const why = (row) => [row.explanation, html("span.note.name", row.example)];

export const skippedSpans = ({ items }) =>
  items?.length > 0 &&
  card(
    "Spans that gave no event",
    null,
    table(items, (row) => JSON.stringify([row.cause, row.service, row.example]), [
      ["Service", (row) => html("span.name", row.service || "–"), "medium"],
      ["Why", why, "wide"],
      ["Spans", (row) => count(row.count), "number labelled"],
      ["Last seen", (row) => ago(row.last_seen), "number labelled"],
    ]),
  );
