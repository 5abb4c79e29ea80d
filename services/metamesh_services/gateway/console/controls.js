// The operator's controls. Each says what it will do and waits for a yes.

import { post } from "./api.js";
import { html } from "./dom.js";
import { button, failure } from "./parts.js";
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
  toast.textContent = message;
  clearTimeout(fading);
  fading = setTimeout(() => toast.replaceChildren(), 6000);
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
}

const control = (options, kind) => button(options.label, () => confirm(options), kind);
const named = (agent_name) => html("b.name", agent_name);

export const accept = (agent_name) =>
  control({
    label: "Accept baseline",
    effect: ["The present behaviour of ", named(agent_name), " becomes its normal, and its regression ends."],
    send: () => post("accept", { agent_name }),
  });

export const resolve = (incident_id) =>
  control({
    label: "Resolve",
    effect: "The incident closes, and recovery takes no further action on it.",
    send: () => post("resolve", { incident_id }),
  });

export const forget = (agent_name) =>
  control({
    label: "Forget",
    kind: "danger",
    effect: ["Every worker deletes what it keeps of ", named(agent_name), ". This cannot be undone."],
    send: () => post("forget", { agent_name }),
  });

export const silencedUntil = (controls, agent_name) =>
  Object.hasOwn(controls.silences ?? {}, agent_name) ? controls.silences[agent_name] : null;

export function silence(agent_name, controls) {
  if (silencedUntil(controls, agent_name)) {
    return control({
      label: "Lift silence",
      effect: ["Actions and alerts for ", named(agent_name), " start again."],
      send: () => post("silence", { agent_name, seconds: 0 }),
    });
  }
  const options = () => SILENCES.map(([value, text]) => html("option", { value }, text));
  return control({
    label: "Silence",
    effect: [named(agent_name), " gets no actions and raises no alerts. It is still watched."],
    field: () => html("label.field", "For", html("select", { name: "seconds" }, options())),
    send: (form) => post("silence", { agent_name, seconds: Number(form.get("seconds")) }),
  });
}

export const resume = () =>
  control({
    label: "Resume actions",
    effect: "Recovery sends actions to agents again.",
    send: () => post("resume"),
  });

export const pause = () =>
  control(
    {
      label: "Pause all actions",
      kind: "danger",
      effect:
        "This is the kill switch: recovery sends no action to any agent until you resume. Detection goes on.",
      send: () => post("pause"),
    },
    "risky",
  );
