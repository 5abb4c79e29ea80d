// The gateway's API. Addresses are relative, so the console also works under a proxy's prefix.

// Longer than the gateway waits for a worker, so that its own explanation arrives first.
const TIMEOUT_MS = 40_000;

/** `status` is 0 when the gateway itself did not answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(path, options) {
  let response;
  try {
    response = await fetch(`api/metacognition/${path}`, {
      ...options,
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
  } catch {
    throw new ApiError(0, "the gateway does not answer");
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  if (response.status === 204) return {};
  // Only a wrong token or an ended login is throttled.
  if (body?.error) throw new ApiError(response.status === 429 ? 401 : response.status, body.error.message);
  throw new ApiError(response.status === 401 ? 401 : 0, `the gateway answered HTTP ${response.status}`);
}

export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const apiAddress = (path, parameters) => `api/metacognition/${path}${queryString(parameters)}`;

/** A worker's failure comes back as `{error, status}`, so that the rest of the page still shows. */
export async function get(path, parameters = {}) {
  try {
    return await request(path + queryString(parameters));
  } catch (error) {
    if (error.status === 0 || error.status === 401) throw error;
    return { error: error.message, status: error.status };
  }
}

export const post = (path, body = {}) =>
  request(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

export const remove = (path) => request(path, { method: "DELETE" });

/** Awaits every value of an object. */
export async function gather(promises) {
  const values = await Promise.all(Object.values(promises));
  return Object.fromEntries(Object.keys(promises).map((name, index) => [name, values[index]]));
}
