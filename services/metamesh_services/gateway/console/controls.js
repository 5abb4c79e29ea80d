// The operator's controls. Each explains its effect and asks for confirmation.

import { post } from "./api.js";
import { html } from "./dom.js";
import { at, localised, plural } from "./format.js";
import { button, failure } from "./parts.js";
import { mayControl, seesFleet } from "./rights.js";
import { refresh } from "./route.js";

const SILENCES = [
  [1800, "30 minutes"],
  [7200, "2 hours"],
  [28_800, "8 hours"],
  [86_400, "1 day"],
  [604_800, "7 days"],
];

let fading;

// A question about one page must not stay open over another.
addEventListener("hashchange", () => document.getElementById("dialog").close());

function announce(message) {
  const toast = document.getElementById("toast");
  toast.textContent = localised(message);
  clearTimeout(fading);
  fading = setTimeout(() => toast.replaceChildren(), 9000);
}

function confirm({ label, effect, send, kind = "primary", field }) {
  const dialog = document.getElementById("dialog");
  const problem = html("div");
  let sending = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (sending) return;
    sending = true;
    try {
      announce((await send(new FormData(event.target))).message);
      dialog.close();
    } catch (error) {
      problem.replaceChildren(failure(error.message));
    }
    sending = false;
    refresh();
  }
  const buttons = [button("Cancel", () => dialog.close()), html("button.button", { class: kind }, label)];
  const title = html("h2", { id: "dialog-title" }, `${label}?`);
  dialog.replaceChildren(
    html("form", { onsubmit }, title, html("p", effect), field?.(), problem, html("div.tools", buttons)),
  );
  dialog.showModal();
  (dialog.querySelector("textarea") ?? buttons[0]).focus();
}

export const control = (options, kind) => mayControl() && button(options.label, () => confirm(options), kind);
export const named = (agent_name) => html("b.name", agent_name);

export const PAUSED_TOO = " This happens even while actions are paused.";

/** Each option is `[value, title, what it does]`, and the first is chosen. */
export const options = (name, ...each) =>
  html(
    "div.options",
    { role: "radiogroup", "aria-label": "The model switch" },
    each.map(([value, title, effect], index) =>
      html(
        "label",
        html("input", { type: "radio", name, value, checked: !index }),
        html("b", title),
        html("span.note", effect),
      ),
    ),
  );

// A switch that the dialog did not mention, because it came later or could not be read, is kept.
export const keepsSwitch = (form) => form.get("switch") !== "end";

/** Buttons for the switch that an incident holds back until a person decides. */
export function approval({ incident_id, agent_name }) {
  const who = agent_name ? named(agent_name) : "Each agent that is waiting";
  const send = (decline) => () => post("approve", { incident_id, decline });
  const approve = [
    who,
    " is told to move a share of its traffic to its fallback model. The mesh compares the two models, raises the share if the fallback is better, and ends the switch if it is not or when the primary recovers.",
  ];
  const decline = [who, " stays on its primary model. The incident stays open for a person to handle."];
  return [
    control({ label: "Approve", effect: approve, send: send(false) }, "primary"),
    control({ label: "Decline", effect: decline, send: send(true) }),
  ];
}

/** `standing` is the agent's switch, if it has one. */
export function resolve({ incident_id, agent_name, agent_count, holds_switch }, standing) {
  const effect = agent_name
    ? "The incident closes: it gets no further action, and pages nobody."
    : `This incident and those of its ${plural(agent_count, "agent")} close: they get no further action, and page nobody.`;
  const keep = standing
    ? [
        ["Stay on ", named(standing.model)],
        ["The fallback takes all of its traffic until the switch expires at ", at(standing.until), "."],
      ]
    : [
        "Leave them on their fallbacks",
        "Each agent that has applied its switch sends all its traffic to the fallback until the switch expires.",
      ];
  const end = [
    "The primary is not checked first. If it is still regressed, a new incident opens. A switch that another unresolved incident needs is kept.",
    PAUSED_TOO,
  ];
  return control({
    label: "Resolve",
    effect: [
      effect,
      " No baseline changes, so a new incident opens if the regression goes on.",
      holds_switch && standing && !standing.applied && " Its switch was never applied, and is withdrawn.",
    ],
    field: () =>
      (!agent_name || (holds_switch && standing?.applied)) &&
      options("switch", ["keep", ...keep], ["end", "Go back to the primary now", end]),
    send: (form) => post("resolve", { incident_id, keep_switch: keepsSwitch(form) }),
  });
}

export const endSwitch = ({ agent_name, model, applied }) =>
  control({
    label: "End switch",
    effect: [
      named(agent_name),
      applied
        ? [" leaves ", named(model), " for its primary model now."]
        : [" is no longer told to switch to ", named(model), "."],
      PAUSED_TOO,
      " Its baselines and incidents stay, so if the primary is still regressed it is switched again, unless actions are paused or it is silenced.",
    ],
    send: () => post("end-switch", { agent_name }),
  });

export const forget = (agent_name, standing) =>
  control({
    label: "Forget",
    kind: "danger",
    effect: [
      [
        "Every worker deletes what it keeps of ",
        named(agent_name),
        ": baselines, incidents, examples, history, knowledge and any silence. This cannot be undone.",
      ],
      standing && [
        standing.applied ? " Its running processes stay on " : " Its running processes may still switch to ",
        named(standing.model),
        " until ",
        at(standing.until),
        "; end the switch first to send them back.",
      ],
    ],
    send: () => post("forget", { agent_name }),
  });

export const silencedUntil = (controls, agent_name) =>
  Object.hasOwn(controls.silences ?? {}, agent_name) ? controls.silences[agent_name] : null;

export const liftSilence = (agent_name) =>
  control({
    label: "Lift silence",
    effect: [
      "Actions and alerts for ",
      named(agent_name),
      " start again, at once if it has an unresolved incident.",
    ],
    send: () => post("silence", { agent_name, seconds: 0 }),
  });

export function silence(agent_name, controls) {
  if (silencedUntil(controls, agent_name)) return liftSilence(agent_name);
  const lengths = () => SILENCES.map(([value, text]) => html("option", { value }, text));
  return control({
    label: "Silence",
    effect: [
      named(agent_name),
      " gets no new actions and raises no alerts. It is still watched, and any model switch stays until it expires.",
    ],
    field: () => html("label.field", "For", html("select", { name: "seconds" }, lengths())),
    send: (form) => post("silence", { agent_name, seconds: Number(form.get("seconds")) }),
  });
}

export const resume = () =>
  seesFleet() &&
  control({
    label: "Resume actions",
    effect: "Recovery sends actions again, and agents with unresolved incidents get theirs at once.",
    send: () => post("resume"),
  });

export const pause = () =>
  seesFleet() &&
  control(
    {
      label: "Pause all actions",
      kind: "danger",
      effect:
        "This is the kill switch: recovery sends no action to any agent until you resume. Actions already sent stay in force, but a switch that expires is not renewed. Detection and paging continue.",
      send: () => post("pause"),
    },
    "risky",
  );
