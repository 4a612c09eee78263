// Polls the station, holds the page's state, and connects the controls.

import { describeError, fetchJson, fetchResponse, fetchSite, sendCommand, sleep } from "./api.js";
import { Flight } from "./flight.js";
import { formatDegrees, formatMgrs, setText } from "./format.js";
import { describeEntry, EntryList } from "./list.js";
import { FlightMap } from "./map.js";
import { renderStatus } from "./status.js";
import { Timeline } from "./timeline.js";
import { VideoPane } from "./video.js";

const POLL_MS = 400;
const RETRY_MS = 1000;
const TOAST_MS = 5000;
const DISCONNECTED_AFTER_MS = 2500;

const getElement = (id) => document.getElementById(id);
const state = {
  site: null,
  flightId: "live",
  flight: new Flight(),
  live: null,
  liveArrivalMs: 0,
  warnings: [],
  connectionError: null,
  selection: null,
  awaitedMarkIndex: null,
};
let map, toastTimer;
const timeline = new Timeline(render);
const list = new EntryList((entry) => selectEntry(entry, true));
const video = new VideoPane((point) => reportFailure(locateVideoPoint(point)));

function render() {
  const { flight, flightId, live } = state;
  const isLive = flightId === "live";
  const isLatest = timeline.timeS === null;
  const nowS = live && live.now_s + (performance.now() - state.liveArrivalMs) / 1000;
  const endS = Math.max(nowS ?? -Infinity, flight.entryCount ? flight.endS : 0);
  const snapshot = flight.getSnapshot(timeline.timeS ?? endS);
  if (isLive && isLatest && state.connectionError) {
    Object.assign(snapshot, { isCurrent: false, vision: undefined, footprint: [] });
  }
  const view = { ...state, live: isLatest ? live : null, snapshot, endS, isLive, isLatest };
  // The banner of a live flight stays on the present while the operator looks back.
  renderStatus(isLive && !isLatest ? { ...view, live, snapshot: flight.getSnapshot(endS) } : view);
  for (const part of [map, timeline, list, video]) part?.render(view);
  renderSelection();
}

function renderSelection() {
  const { selection, flight, flightId } = state;
  getElement("selection").hidden = !selection;
  if (!selection) return;
  setText(getElement("selection-name"), selection.name);
  setText(getElement("selection-detail"), describeEntry(flight, selection));
  getElement("selection-degrees").value = formatDegrees(selection);
  getElement("selection-mgrs").value = formatMgrs(selection);
  getElement("set-launch-point").hidden = !(flightId === "live" && selection.kind === "point");
}

function selectEntry(entry, shouldPan = false) {
  if (entry && entry.lat === undefined) return showToast(entry.name);
  state.selection = entry;
  if (shouldPan) {
    setFollowing(false);
    map.showPoint(entry);
  }
  render();
}

function setFollowing(isFollowing) {
  getElement("follow").ariaPressed = map.isFollowing = isFollowing;
}

function showToast(text) {
  Object.assign(getElement("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (getElement("toast").hidden = true), TOAST_MS);
}

function reportFailure(promise) {
  promise.catch((error) => showToast(describeError(error)));
}

async function locateVideoPoint(point) {
  if (state.flightId === "live") {
    const markCount = state.flight.marks.length;
    await sendCommand("mark", point);
    state.awaitedMarkIndex = markCount;
  } else {
    const located = await fetchJson(`flights/${state.flightId}/point?${new URLSearchParams(point)}`);
    selectEntry({ ...located, kind: "mark", name: "Point in the video" }, true);
  }
}

async function setLaunchPoint({ lat, lon }) {
  const question = `Is the aircraft standing at ${formatDegrees({ lat, lon })}? It will navigate from there.`;
  if (!confirm(question)) return;
  await sendCommand("launch-point", { lat, lon });
  showToast("The aircraft has accepted the launch point.");
}

async function downloadExport(suffix) {
  const path = `flights/${encodeURIComponent(state.flightId)}/export.${suffix}`;
  const download = `pilotage-${state.flight.name || "flight"}.${suffix}`;
  const href = URL.createObjectURL(await (await fetchResponse(path, true)).blob());
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function openFlight(flightId) {
  Object.assign(state, { flightId, flight: new Flight(), live: null, selection: null, warnings: [] });
  timeline.seek(null);
}

async function loadSite() {
  const site = await fetchSite();
  if (map) map.reloadTiles(site.run_id);
  else {
    map = new FlightMap(site, selectEntry, () => setFollowing(false));
    openFlight(site.default_flight);
  }
  setText(getElement("site-name"), site.name);
  state.site = site;
}

async function loadFlightList() {
  const options = (await fetchJson("flights")).map(
    ([id, name]) => new Option(name.replace(/^(\d{4}-\d\d-\d\d)T(\d\d)(\d\d)\d\dZ$/, "$1 $2:$3 UTC"), id),
  );
  getElement("flights").replaceChildren(new Option("Live", "live"), ...options);
  getElement("flights").value = state.flightId;
}

/** Returns whether more entries are waiting. */
async function loadEntries() {
  const { flightId, flight } = state;
  const path = `flights/${encodeURIComponent(flightId)}/entries?start=`;
  let response = await fetchJson(path + flight.entryCount, flightId !== "live");
  if (response.run_id !== state.site.run_id) await loadSite();
  const isNewLog = response.log_id !== flight.logId;
  if (isNewLog) {
    if (flight.entryCount) response = await fetchJson(`${path}0`, true);
    await loadFlightList();
  }
  if (flight !== state.flight) return true; // the operator has opened another one meanwhile
  if (isNewLog) state.flight = new Flight(response);
  for (const entry of response.entries) state.flight.addEntry(entry);
  Object.assign(state, { live: response.live, liveArrivalMs: performance.now(), warnings: response.warnings });
  if (response.entries.length && !response.live) map.fitTracks(state.flight);
  const awaitedMark = state.flight.marks[state.awaitedMarkIndex];
  if (awaitedMark) Object.assign(state, { selection: awaitedMark, awaitedMarkIndex: null });
  return response.has_more;
}

async function pollStation() {
  let successMs = -Infinity;
  for (;;) {
    try {
      if (!state.site) await loadSite();
      while (await loadEntries());
      if (state.connectionError) map.reloadTiles(state.site.run_id);
      [state.connectionError, successMs] = [null, performance.now()];
    } catch (error) {
      if (performance.now() - successMs > DISCONNECTED_AFTER_MS) state.connectionError = describeError(error);
    }
    render();
    await sleep(state.connectionError ? RETRY_MS : POLL_MS);
  }
}

getElement("flights").addEventListener("change", ({ target }) => {
  setFollowing(true);
  openFlight(target.value);
});
getElement("export").addEventListener("change", ({ target }) => {
  reportFailure(downloadExport(target.value));
  target.value = "";
});
getElement("follow").addEventListener("click", () => {
  setFollowing(!map.isFollowing);
  render();
});
getElement("aircraft").addEventListener("click", () => {
  const { position } = state.flight.getSnapshot(timeline.timeS ?? state.flight.endS);
  selectEntry({ ...position, name: "Aircraft position" }, true);
});
getElement("clear-selection").addEventListener("click", () => selectEntry(null));
getElement("set-launch-point").addEventListener("click", () => reportFailure(setLaunchPoint(state.selection)));
addEventListener("keydown", ({ key }) => key === "Escape" && selectEntry(null));
for (const button of document.querySelectorAll("[data-copies]")) {
  button.addEventListener("click", () => {
    getElement(button.dataset.copies).select();
    // `navigator.clipboard` does not exist on a page that another device opens over HTTP.
    if (document.execCommand("copy")) showToast("Copied.");
  });
}
setInterval(render, 1000); // ages advance even while a request hangs
pollStation();
