// Reads the JSON API.
import { serviceUrl } from "./address.js";

const TIMEOUT_MS = 30_000;

export const apiUrl = (route, values) => serviceUrl(`api/v1/${route}`, values);

/** `kind` is "lost" (no answer), "signed-out" or "refused" (the message says why). */
export class ApiError extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

let answeredAt = Date.now();

/** Unix seconds at the last answer, by the service's clock, from which the browser's can be far off. */
export const serviceTime = () => Math.floor(answeredAt / 1000);

export async function read(url) {
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), TIMEOUT_MS);
  const response = await fetch(url, { signal: abort.signal, cache: "no-store" }).catch(() => null);
  const body = await response?.json().catch(() => null);
  clearTimeout(timer);

  if (response?.status === 401) throw new ApiError("signed-out");
  // A proxy answers 502 to 504 for a service that is down.
  if (!response || response.status > 501 || (response.ok && !body)) throw new ApiError("lost");
  if (!response.ok) {
    throw new ApiError(
      "refused",
      typeof body?.detail === "string" ? body.detail : `The service answered ${response.status}.`,
    );
  }
  answeredAt = 1000 * response.headers.get("Tensorhop-Time") || Date.now();
  return body;
}
