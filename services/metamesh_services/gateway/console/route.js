// Addresses are `#/<page>/<subject>?<query>`. Filters live in the query, so every view can be linked.

import { queryString } from "./api.js";

const CURSORS = ["cursor", "switches", "resolved", "critiques"];

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function currentRoute() {
  const [, page, subject, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  return {
    page: page || "fleet",
    subject: decoded(subject),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

export const address = (page, subject = "", query = {}) =>
  `#/${page}${subject && `/${encodeURIComponent(subject)}`}${queryString(query)}`;

/** Asks the application to load the page's data now. */
export const refresh = () => dispatchEvent(new Event("refresh"));

function replace(query) {
  const { page, subject } = currentRoute();
  history.replaceState(null, "", address(page, subject, query));
  refresh();
}

/** Changes the query without adding to the history. A change of filter returns each list to its first page. */
export const setQuery = (changes) =>
  replace({
    ...currentRoute().query,
    ...Object.fromEntries(CURSORS.map((name) => [name, null])),
    ...changes,
  });

export const turnPage = (name, cursor) => replace({ ...currentRoute().query, [name]: cursor });
