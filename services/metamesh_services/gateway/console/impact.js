// How many outputs, conversations and users an incident touched, and the export of its outputs.

import { apiAddress, get } from "./api.js";
import { html } from "./dom.js";
import { at, count, localised } from "./format.js";
import { button, card, failure, note, table } from "./parts.js";
import { refresh } from "./route.js";

// Counting reads the event stream. So it is done once for the incident on show, and not at each refresh.
let latest = {};

async function recount({ incident_id, state }) {
  const mine = (latest = { incident_id, state });
  mine.answer = await get("impact", { incident_id }).catch((error) => ({ error: error.message }));
  mine.time = new Date().toISOString();
  if (mine === latest) refresh();
}

addEventListener("hashchange", () => (latest = {}));

function counts({ incident_id, touched, bad, flaws, gaps, can_export }) {
  const figure = (name) => (row) =>
    row[name] == null ? "not sent" : `${gaps.length ? "at least " : ""}${count(row[name])}`;
  const download = (text, all) =>
    html("a.button", { href: apiAddress("export", { incident_id, all }), download: true }, text);
  const rows = [
    { ...touched, name: "Touched" },
    { ...bad, name: "Known to be bad" },
  ];
  return [
    table(rows, (row) => row.name, [
      ["", (row) => html("b", row.name), "lead"],
      ["Outputs", figure("outputs"), "number labelled"],
      ["Conversations", figure("conversations"), "number labelled"],
      ["Users", figure("users"), "number labelled"],
    ]),
    gaps.length > 0 && html("p.caution", "These counts are lower bounds. ", localised(gaps.join(" "))),
    html(
      "div.with-tools.exports",
      html(
        "div.badges",
        Object.entries(flaws).map(([name, times]) => html("span.chip.name", `${name}: ${count(times)}`)),
        !bad.outputs && html("span.note", "No output has a fault, a low grade or a failed run on record."),
      ),
      can_export
        ? html(
            "div.tools",
            bad.outputs > 0 && download("Export bad outputs"),
            touched.outputs > 0 && download("Export all outputs", true),
          )
        : html("span.note", "There is no export, because ", html("code", "store_text"), " is off."),
    ),
  ];
}

export function impactCard(incident) {
  if (latest.incident_id !== incident.incident_id || latest.state !== incident.state) recount(incident);
  const { answer, time } = latest;
  if (!answer) return card("Impact", null, note("Counting…"));
  const again = button("Count again", () => {
    recount(incident);
    refresh();
  });
  return card(
    "Impact",
    html("span.badges", html("span", "counted at ", at(time)), again),
    answer.error ? failure(answer.error) : counts(answer),
  );
}
