// The state indicators, the alert banner and the aircraft's position.

import { formatAge, formatDegrees, setText } from "./format.js";

const GPS_LEVELS = { good: "good", absent: "warning", suspect: "critical" };

function setIndicator(subject, text, level = "") {
  const element = document.getElementById(`state-${subject}`);
  element.className = level;
  setText(element.lastChild, text);
}

function renderIndicators({ changes, isReporting, vision }, live, isConnected) {
  const isKnown = isConnected && isReporting;
  const gps = isKnown ? changes.gps?.state : undefined;
  setIndicator("gps", gps ?? "unknown", GPS_LEVELS[gps]);
  if (!isKnown || !changes.fix) setIndicator("fix", "unknown");
  else if (!vision) setIndicator("fix", "none", gps === "good" ? "warning" : "critical");
  else {
    const radius = `±${Math.ceil(vision.radius_m)} m`;
    if (vision.source === "map") setIndicator("fix", radius, "good");
    else setIndicator("fix", `${radius} odo`, "warning");
  }
  const loss = live?.link.loss ?? 0;
  if (!isConnected) setIndicator("link", "unknown");
  else if (!changes.link) setIndicator("link", live ? "waiting" : "recorded");
  else if (changes.link.state === "lost") setIndicator("link", "lost", "critical");
  else if (loss >= 0.2) setIndicator("link", `${Math.round(loss * 100)}% lost`, "warning");
  else setIndicator("link", "good", "good");
  const aiding = isKnown ? changes.aiding?.state : undefined;
  setIndicator("aiding", aiding ?? "unknown", { ready: "good", active: "warning" }[aiding]);
}

/** The most urgent condition as [level, title, detail], if there is one. */
function selectAlert(view) {
  const { snapshot, flight, live, connectionError, warnings } = view;
  const { changes, position, timeS } = snapshot;
  const lastKnown = position
    ? `Last known position: ${formatAge(timeS - position.time_s)} ago.`
    : "No position is known.";
  const since = (subject) => `for ${formatAge(timeS - changes[subject].time_s)}`;
  const gps = changes.gps?.state;
  if (connectionError) return ["critical", connectionError, `Retrying. ${live ? lastKnown : ""}`];
  if (flight.entryCount === 0) return live ? ["", "Waiting for the aircraft", live.hint] : ["", "Loading", ""];
  if (changes.link?.state === "lost") return ["critical", `Link lost ${since("link")}`, lastKnown];
  if (changes.daemon?.state === "lost") {
    return ["critical", `No results from Pilotage ${since("daemon")}`, "GPS is not being checked."];
  }
  if (gps && gps !== "good") {
    return snapshot.vision
      ? [GPS_LEVELS[gps], `GPS ${gps} ${since("gps")}`, "The position shown is the visual fix."]
      : ["critical", `No position: GPS ${gps}, no visual fix`, lastKnown];
  }
  if (live?.storage_error) return ["warning", "This flight is not being stored", live.storage_error];
  if (changes.fix?.state === "lost" && flight.tracks.vision[0]?.time_s < timeS) {
    return ["warning", `No visual fix ${since("fix")}`, "The position depends on GPS alone."];
  }
  if (!live && warnings.length) return ["", "Part of this file is missing", warnings.join(" ")];
  return null;
}

function renderAircraft({ position, isCurrent, timeS }) {
  const element = document.getElementById("aircraft");
  element.hidden = !position;
  if (!position) return;
  const details = [
    position.source === "gps" ? "GPS" : `${position.source} fix ±${Math.ceil(position.radius_m)} m`,
    position.height_m !== undefined && `${Math.round(position.height_m)} m above take-off`,
    !isCurrent && `${formatAge(timeS - position.time_s)} ago`,
  ];
  setText(element.firstChild, `${isCurrent ? "Aircraft" : "Last known"} ${formatDegrees(position)}`);
  setText(element.lastChild, details.filter(Boolean).join(", "));
}

function describeLink(link) {
  const rates = ["autopilot", "reports", "aiding"].map(
    (traffic) => `${traffic} ${Math.round(link[`${traffic}_bytes_per_s`])}`,
  );
  return `Bytes/s: ${rates.join(", ")}. Loss ${Math.round((link.loss ?? 0) * 100)}%.`;
}

export function renderStatus(view) {
  const { snapshot, live, connectionError } = view;
  renderIndicators(snapshot, live, !(live && connectionError));
  renderAircraft(snapshot);
  const [level, title, detail] = selectAlert(view) ?? [];
  const banner = document.getElementById("alert");
  banner.hidden = !title;
  banner.className = level ?? "";
  setText(banner.firstChild, title ?? "");
  setText(banner.lastChild, detail ?? "");
  document.title = level ? `⚠ ${title}` : "Pilotage";
  setText(document.getElementById("link-statistics"), live ? describeLink(live.link) : "");
}
