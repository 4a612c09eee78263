// Requests to the station.

const QUERY_TIMEOUT_MS = 5000;
const LONG_TIMEOUT_MS = 120_000;

let token = new URLSearchParams(location.hash.slice(1)).get("token");

export class RefusalError extends Error {}

async function sendRequest(path, options) {
  const response = await fetch(`api/${path}`, options);
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
    throw new RefusalError(detail);
  }
  return response;
}

export function fetchResponse(path, isSlow = false) {
  return sendRequest(path, {
    signal: AbortSignal.timeout(isSlow ? LONG_TIMEOUT_MS : QUERY_TIMEOUT_MS),
  });
}

export async function fetchJson(path, isSlow = false) {
  return (await fetchResponse(path, isSlow)).json();
}

export async function fetchSite() {
  const site = await fetchJson("site");
  token = site.token ?? token;
  return site;
}

export function sendCommand(name, parameters) {
  return sendRequest(`commands/${name}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: JSON.stringify(parameters),
  });
}

export function describeError(error) {
  if (error instanceof RefusalError) return error.message;
  return navigator.onLine ? "The ground program does not answer." : "This device is offline.";
}

export function sleep(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}
