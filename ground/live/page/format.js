// Values as text for the operator.

import { forward } from "./vendor/mgrs/mgrs.esm.js";

const TIME_OF_DAY = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export function formatDegrees({ lat, lon }) {
  return `${lat.toFixed(6)}, ${lon.toFixed(6)}`;
}

export function formatMgrs({ lat, lon }) {
  if (lat < -80 || lat > 84) return "no MGRS near the poles";
  return forward([lon, lat], 5).replace(/^(\d+\D)(\D\D)(\d{5})/, "$1 $2 $3 ");
}

export function formatAge(ageS) {
  const seconds = Math.max(Math.round(ageS), 0);
  if (seconds < 100) return `${seconds} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** The local time of day, or the time since the start if the flight's date is unknown. */
export function formatClock(flight, timeS) {
  if (flight.utcOffsetS !== null) return TIME_OF_DAY.format((timeS + flight.utcOffsetS) * 1000);
  return new Date(Math.max(timeS - flight.startS, 0) * 1000).toISOString().slice(11, 19);
}

/** Without case and accents, for searching. */
export function foldText(text) {
  return text.normalize("NFKD").replace(/\p{Diacritic}/gu, "").toUpperCase();
}

/** Rewriting an unchanged text would drop a selection, and repeat it to a screen reader. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
