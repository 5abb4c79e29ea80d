// Numbers, times and the contract's names, as people read them.

import { html } from "./dom.js";

const NONE = "–";
const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const score = (value) => (value == null ? NONE : value.toFixed(2));
export const percent = (value) =>
  value == null ? NONE : value > 0 && value < 0.005 ? "<1%" : `${Math.round(value * 100)}%`;
export const count = (value) => (value == null ? NONE : value.toLocaleString("en"));
export const amount = (value) =>
  value == null ? NONE : value.toLocaleString("en", { maximumSignificantDigits: 3 });
export const dollars = (value) =>
  value == null ? NONE : `$${value >= 0.1 && value < 100 ? value.toFixed(2) : amount(value)}`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (name) => String(name).replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** A capital, unless the text begins with a name such as `deploy_bot` or `gpt-4.1`. */
export const sentence = (text) => (/^[a-z]+[ ,:]/.test(text) ? capital(text) : text);
/** For searching: without case, accents or the spaces around it. */
export const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
export const heading = (name) =>
  capital(words(name).replace(/\b(sql|id)\b/g, (short) => short.toUpperCase()));

export function signed(value, format) {
  const size = format(Math.abs(value));
  return size === format(0) ? size : `${value < 0 ? "−" : "+"}${size}`;
}

export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);
  return `${Math.floor(seconds / size)} ${unit}`;
}

const dateTime = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
const TIME = dateTime({ timeStyle: "medium" });
const DAY_AND_TIME = dateTime({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const FULL = dateTime({ dateStyle: "medium", timeStyle: "long" });

export function clock(time) {
  const date = new Date(time);
  return (date.toDateString() === new Date().toDateString() ? TIME : DAY_AND_TIME).format(date);
}

const stamp = (time, text) => html("time", { datetime: time, title: FULL.format(new Date(time)) }, text);

export const at = (time) => (time ? stamp(time, clock(time)) : NONE);

/** The mesh writes its times in UTC, and everything else on a page is in the reader's zone. */
export const localised = (text) =>
  text.replace(/\b(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) UTC\b/g, (whole, day, time) =>
    Date.parse(`${day}T${time}Z`) ? clock(`${day}T${time}Z`) : whole,
  );

export function ago(time) {
  if (!time) return NONE;
  const seconds = (Date.now() - new Date(time)) / 1000;
  if (Math.abs(seconds) < 5) return stamp(time, "just now");
  return stamp(time, seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`);
}

export function plain(value) {
  if (typeof value === "string" && /^\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)$/.test(value) && Date.parse(value)) {
    return FULL.format(new Date(value));
  }
  if (typeof value === "number" && !Number.isInteger(value)) return String(Number(value.toPrecision(3)));
  if (Array.isArray(value)) return value.map(plain).join(value.every(Number.isFinite) ? ", " : "\n");
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
