// An agent's record: its releases, and the verdicts on its other changes.

import { html } from "./dom.js";
import { at } from "./format.js";
import { badge, button, card, table } from "./parts.js";
import { setQuery } from "./route.js";
import { incidentLink } from "./situation.js";
import { briefEstimate, changeList, changeName, verdictOf } from "./verdict.js";

const verdictOn = ({ agent_version }, verdicts) =>
  verdicts.find((each) => each.cause === "release" && each.agent_version === agent_version);

function compare({ agent_version: candidate, against: baseline }) {
  setQuery({ candidate, baseline });
  document.querySelector("[aria-label=Versions]")?.scrollIntoView();
}

/** `agent` is the watchdog's answer about the agent, and `question` its latest. */
export function releaseList({ releases, verdicts, versions }, { question }) {
  const version = (row) => [
    html("div.badges", html("b.name", row.agent_version), row.is_retired && badge("retired")),
    html("span.note", at(row.time)),
  ];
  const verdict = (row) => {
    const isOpen = question?.is_unverified && question.cause === "release" && question.name === row.agent_version;
    const isKnown = row.verdict && row.verdict !== "unknown";
    return [
      html(
        "div.badges",
        isOpen ? badge("unverified") : badge(isKnown ? row.verdict : "not_verified"),
        row.against && html("span.note", "against ", html("span.name", row.against)),
      ),
      !isOpen && row.verdict && briefEstimate(verdictOn(row, verdicts)),
    ];
  };
  const changes = (row) => (row.changes.length ? changeList(row.changes) : html("span.note", "No change was seen."));
  return (
    releases.length > 0 &&
    card(
      "Releases",
      "newest first, each against the last good one",
      table(releases, (row) => row.agent_version, [
        ["Version", version, "medium"],
        ["Verdict", verdict, "medium"],
        ["What changed", changes, "wide"],
        ["", (row) => versions.includes(row.against) && button("Compare", () => compare(row)), "number"],
      ]),
    )
  );
}

/** Those that are shown neither with a release nor as the `headline`. */
export function earlierVerdicts(agent, headline) {
  const shown = [
    headline && verdictOf(headline, agent),
    ...agent.releases.map((release) => verdictOn(release, agent.verdicts)),
  ];
  const rows = agent.verdicts.filter((each) => !shown.includes(each));
  return (
    rows.length > 0 &&
    card(
      "Earlier verdicts",
      "newest first",
      table(rows, (row) => row.id, [
        ["About", (row) => [html("b", changeName(row)), html("span.note", at(row.timestamp))], "medium"],
        ["Verdict", (row) => [badge(row.verdict), briefEstimate(row)], "wide"],
        ["", (row) => row.incident_id && incidentLink(row, "Incident"), "number"],
      ]),
    )
  );
}
