// Shows the page that the address names, and keeps it current.
// A page is a module with `title(route)`, `load(route)` and `view(data, route, controls)`.

import { get, post, remove } from "./api.js";
import { resume } from "./controls.js";
import { html, render } from "./dom.js";
import { at, capital } from "./format.js";
import * as agent from "./pages/agent.js";
import * as fleet from "./pages/fleet.js";
import * as incident from "./pages/incident.js";
import * as incidents from "./pages/incidents.js";
import * as knowledge from "./pages/knowledge.js";
import { loginForm } from "./pages/login.js";
import * as metacognition from "./pages/metacognition.js";
import * as report from "./pages/report.js";
import * as review from "./pages/review.js";
import { button, empty, failure, note } from "./parts.js";
import { login, mayControl, refreshLogin } from "./rights.js";
import { address, currentRoute } from "./route.js";
import { themeButton } from "./theme.js";

const REFRESH_MS = 3000;
// After this long without an answer, the page no longer calls itself live.
const SLOW_MS = 4000;
// How long a page waits for recovery's controls, and how long their last answer stays usable.
const [CONTROLS_PATIENCE_MS, CONTROLS_LIFE_MS] = [1500, 10_000];
const SECTIONS = { fleet, incidents, report, metacognition, knowledge };
const MISSING = {
  title: () => "No such page",
  load: () => null,
  view: () => empty("No such page", ["Start from the ", html("a", { href: "#/" }, "fleet"), "."]),
};

const [top, notices, main] = ["top", "notices", "page"].map((id) => document.getElementById(id));
const state = {
  controls: {},
  loadedAt: null,
  offline: null,
  signedOut: false,
  isSlow: false,
  isPartial: false,
  signOutError: null,
};
let lastControls = { time: 0 };
let turn = 0;
let timer;
let shown;

function pageFor({ page, subject }) {
  if (subject && page === "agent") return agent;
  if (subject && page === "review") return review;
  if (subject && page === "incidents") return incident;
  return Object.hasOwn(SECTIONS, page) ? SECTIONS[page] : MISSING;
}

async function signOut() {
  state.signOutError = await remove("login").then(
    () => null,
    (error) => error.message,
  );
  drawFrame(currentRoute());
  if (!state.signOutError) update(true);
}

function tokenNote() {
  const title = login.agents ? `Only these agents: ${login.agents.join(", ")}` : "All agents";
  const parts = [login.token_name, !mayControl() && "read only", login.agents && "some agents"];
  return html("span.note.token", { title }, parts.filter(Boolean).join(" · "));
}

function liveness() {
  if (state.offline) return html("span.live.bad", "Offline");
  if (state.isSlow) return html("span.live.warn", "Waiting");
  if (state.isPartial) return html("span.live.warn", { title: "A worker does not answer" }, "Degraded");
  return state.loadedAt && html("span.live.good", "Live");
}

function drawFrame(route) {
  const section = ["agent", "review"].includes(route.page) ? "fleet" : route.page;
  const link = (name) =>
    html("a", { href: address(name), "aria-current": name === section && "page" }, capital(name));
  render(
    top,
    html("a.brand", { href: "#/" }, html("img", { src: "console/logo.svg", alt: "" }), "metamesh"),
    !state.signedOut && html("nav", { "aria-label": "Pages" }, Object.keys(SECTIONS).map(link)),
    html(
      "div.tools",
      !state.signedOut && liveness(),
      !state.signedOut && html("a.quiet-link", { href: "docs" }, "API"),
      !state.signedOut && login.logged_in && login.token_name && tokenNote(),
      !state.signedOut && login.logged_in && button("Sign out", signOut),
      themeButton(() => drawFrame(currentRoute())),
    ),
  );
  const by = state.controls.paused_by ? ` by ${state.controls.paused_by}` : "";
  const age = state.loadedAt && [" What you see is from ", at(state.loadedAt), "."];
  render(
    notices,
    state.signOutError &&
      !state.signedOut &&
      html(
        "div.notice.bad",
        { key: "sign-out", role: "alert" },
        html("p", html("b", "You are still signed in: "), `${state.signOutError}. Try again.`),
      ),
    state.isSlow &&
      !state.offline &&
      html("div.notice.warn", { key: "slow", role: "status" }, html("p", "The mesh is slow to answer.", age)),
    state.offline &&
      html(
        "div.notice.bad",
        { key: "offline", role: "alert" },
        html("p", `${capital(state.offline)}.`, age, " Retrying."),
      ),
    state.controls.error &&
      html(
        "div.notice.warn",
        { key: "unknown", role: "status" },
        html(
          "p",
          html("b", "The console cannot tell whether actions are paused or who is silenced: "),
          `${state.controls.error}.`,
          lastControls.paused && [
            " They were paused at ",
            at(new Date(lastControls.time).toISOString()),
            ".",
          ],
        ),
      ),
    state.controls.paused &&
      html(
        "div.notice.warn",
        html("p", html("b", `Actions are paused${by}.`), " Detection continues."),
        resume(),
      ),
  );
}

function drawPage(route, content) {
  const key = JSON.stringify([route.page, route.subject, state.signedOut]);
  render(main, html("div.page", { key }, content));
  if (shown && shown !== key) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
  shown = key;
  document.title = `${state.signedOut ? "Sign in" : pageFor(route).title(route)} · metamesh`;
}

/** A recovery worker that hangs must not hold up the pages that do not need it. */
async function loadWithControls(page, route) {
  const asking = get("controls").catch((error) => ({ error: error.message }));
  asking.then((answer) => answer.error || (lastControls = { ...answer, time: Date.now() }));
  const [data] = await Promise.all([page.load(route), refreshLogin()]);
  const isRecent = Date.now() - lastControls.time < CONTROLS_LIFE_MS;
  const known = isRecent ? lastControls : { error: "the recovery worker is slow to answer" };
  const late = new Promise((resolve) => setTimeout(resolve, CONTROLS_PATIENCE_MS, known));
  return [data, await Promise.race([asking, late])];
}

async function update(navigated) {
  clearTimeout(timer);
  const mine = ++turn;
  const route = currentRoute();
  const page = pageFor(route);
  drawFrame(route);
  // The last page's buttons must not stay under the new page's address.
  if (navigated) drawPage(route, note("Loading…"));
  const slow = setTimeout(() => {
    if (mine !== turn) return;
    state.isSlow = true;
    drawFrame(currentRoute());
  }, SLOW_MS);
  try {
    const [data, controls] = await loadWithControls(page, route).finally(() => clearTimeout(slow));
    if (mine !== turn) return;
    state.isPartial =
      Boolean(controls.error) || Object.values(data ?? {}).some((each) => each?.status >= 500);
    Object.assign(state, { controls, loadedAt: new Date().toISOString(), offline: null, signedOut: false });
    drawPage(route, page.view(data, route, controls));
  } catch (error) {
    if (mine !== turn) return;
    if (error.status === 401) {
      Object.assign(state, { controls: {}, offline: null, signedOut: true, signOutError: null });
      drawPage(
        route,
        loginForm((token) => post("login", { token })),
      );
      main.querySelector("input").focus();
    } else if (error.status === 0) {
      state.offline = error.message;
    } else {
      drawPage(route, failure(`this page could not be drawn: ${error.message}`));
      reportError(error);
    }
  }
  state.isSlow = false;
  drawFrame(route);
  if (!state.signedOut) timer = setTimeout(() => document.hidden || update(), REFRESH_MS);
}

addEventListener("hashchange", () => update(true));
addEventListener("refresh", () => update());
document.addEventListener("visibilitychange", () => document.hidden || update());
document.getElementById("skip").onclick = () => main.focus();
addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey) return;
  const box = event.key === "/" && main.querySelector("input[type=search]");
  const shortcut = [...main.querySelectorAll("[aria-keyshortcuts]")].find(
    (each) => !event.altKey && each.ariaKeyShortcuts === event.key.toUpperCase(),
  );
  if (box || shortcut) event.preventDefault();
  if (box) box.focus();
  shortcut?.click();
});
update(true);
