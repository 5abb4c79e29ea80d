// Addresses are `#/<page>/<subject>?<query>`. Filters live in the query, so every view can be linked.

import { queryString } from "./api.js";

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

/** Changes the query without adding to the history. A change of filter returns to the first page. */
export function setQuery(changes) {
  const { page, subject, query } = currentRoute();
  history.replaceState(null, "", address(page, subject, { ...query, cursor: null, ...changes }));
  refresh();
}
