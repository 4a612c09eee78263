// The Leaflet map: imagery, coverage, tracks, pins and the aircraft.

import { countUntil } from "./flight.js";
import { formatAge } from "./format.js";

const HIT_RADIUS_PX = 22;
const MAX_LABEL_COUNT = 30;
const LABEL_SIZE_PX = { character: 8, maxWidth: 170, height: 20 };
const FOLLOW_MARGIN = 0.3; // of the view; the map pans only when the aircraft leaves the middle
const MIN_FOOTPRINT_SHIFT = 0.08; // of its size
const TRACK_STYLES = {
  gps: { color: "#fff", weight: 2 },
  "suspect gps": { color: "#ff6b6b", weight: 2, dashArray: "6 6" },
  vision: { color: "#3fe07c", weight: 3 },
};
const PIN_STYLES = {
  building: { radius: 5, fillColor: "#4cd1ff" },
  mark: { radius: 8, fillColor: "#ff82ff" },
  state: { radius: 7, fillColor: "#ffb43c" },
};
const AIRCRAFT_ICON = `<svg viewBox="-16 -16 32 32"><path d="M0 -22l7 12h-14z"/><circle r="4"/></svg>`;

/** One layer for each entry of a growing list, shown from that entry's time on. */
class TimedLayers {
  items = [];
  #entryCount = 0;

  constructor(map, createLayer) {
    this.map = map;
    this.createLayer = createLayer;
  }

  clear() {
    for (const { layer } of this.items) layer.remove();
    this.items = [];
    this.#entryCount = 0;
  }

  /** Returns whether any layer appeared or disappeared. */
  update(entries, timeS) {
    for (const entry of entries.slice(this.#entryCount)) {
      const layer = this.createLayer(entry, this.items.at(-1)?.entry);
      if (layer) this.items.push({ entry, layer, isShown: false });
    }
    this.#entryCount = entries.length;
    let hasChanged = false;
    for (const item of this.items) {
      if (item.isShown === item.entry.time_s <= timeS) continue;
      item.isShown = !item.isShown;
      hasChanged = true;
      if (item.isShown) item.layer.addTo(this.map);
      else item.layer.remove();
    }
    return hasChanged;
  }
}

function hasShifted(corners, previous) {
  if (previous?.length !== corners.length) return true;
  const bounds = L.latLngBounds(corners);
  const sizeM = bounds.getSouthWest().distanceTo(bounds.getNorthEast());
  return corners.some((c, i) => L.latLng(c).distanceTo(previous[i]) > MIN_FOOTPRINT_SHIFT * sizeM);
}

function createLabel(position, text, className = "") {
  const html = Object.assign(document.createElement("bdi"), { textContent: text });
  const icon = L.divIcon({ html, className: `map-label ${className}`, iconSize: [0, 0] });
  return L.marker(position, { icon, interactive: false, keyboard: false });
}

export class FlightMap {
  isFollowing = true;
  #flight;
  #trackLengths = {};
  #aircraftText;

  /** `onSelect` receives a pin's entry, or a bare point. */
  constructor(site, onSelect, onUserMove) {
    const [minZoom, maxZoom] = site.zoom_range;
    const map = (this.map = L.map("map", {
      minZoom,
      maxZoom,
      zoomSnap: 0,
      zoomControl: false,
      attributionControl: false,
      bounceAtZoomLimits: false,
    }).fitBounds(site.bounds));
    this.tiles = L.tileLayer("", { minZoom, maxZoom });
    this.reloadTiles(site.run_id);
    L.control.zoom({ position: "bottomright" }).addTo(map);
    const credits = L.control.attribution({ position: "bottomleft", prefix: false }).addTo(map);
    for (const credit of site.credits) credits.addAttribution(new Option(credit).innerHTML);
    L.control.scale({ imperial: false }).addTo(map);

    // Each pane has its own canvas, so that a moving aircraft redraws no pin.
    const [coverage, tracks, pins, top] = Object.entries({ coverage: 350, tracks: 410, pins: 420, top: 610 }).map(
      ([pane, zIndex]) => {
        Object.assign(map.createPane(pane).style, { zIndex, pointerEvents: "none" });
        return { renderer: L.canvas({ pane }), interactive: false };
      },
    );
    this.coverage = new TimedLayers(map, ({ corners }, previous) =>
      corners.length && hasShifted(corners, previous?.corners)
        ? L.polygon(corners, { ...coverage, stroke: false, fillColor: "#5b7cff", fillOpacity: 1 })
        : null,
    );
    const createPin = (entry) =>
      entry.lat === undefined || (entry.kind === "state" && !entry.is_warning)
        ? null
        : L.circleMarker(entry, { ...pins, color: "#000", weight: 1.5, fillOpacity: 1, ...PIN_STYLES[entry.kind] });
    this.pins = Object.fromEntries(
      ["marks", "events", "buildings"].map((list) => [list, new TimedLayers(map, createPin)]),
    );
    this.tracks = Object.fromEntries(
      Object.entries(TRACK_STYLES).map(([name, style]) => [name, L.polyline([], { ...tracks, ...style }).addTo(map)]),
    );
    this.footprint = L.polygon([], { ...top, color: "#fff", weight: 1.5, fillOpacity: 0.08 }).addTo(map);
    this.radius = L.circle([0, 0], { ...top, radius: 0, color: "#3fe07c", weight: 2, fillOpacity: 0.15 });
    this.selectionRing = L.circleMarker([0, 0], { ...top, radius: 13, color: "#fff", fill: false });
    this.selectionRadius = L.circle([0, 0], { ...top, radius: 0, color: "#ff82ff", weight: 1.5 });
    const icon = L.divIcon({ html: AIRCRAFT_ICON, className: "aircraft-icon", iconSize: [32, 32] });
    this.aircraft = L.marker([0, 0], { icon, interactive: false, keyboard: false, zIndexOffset: 1000 });
    this.labels = L.layerGroup().addTo(map);

    map.on("click", ({ latlng, containerPoint }) => {
      const { lat, lng: lon } = latlng.wrap();
      onSelect(this.#findPin(containerPoint) ?? { kind: "point", name: "Point on the map", lat, lon });
    });
    map.on("dragstart", onUserMove).on("moveend", () => this.#placeLabels());
    // A pan to follow the aircraft would fight a gesture in progress.
    map.on("zoomstart", () => (this.isZooming = true)).on("zoomend", () => (this.isZooming = false));
    map.getContainer().addEventListener("touchstart", (e) => e.touches.length > 1 && onUserMove());
    new ResizeObserver(() => map.invalidateSize()).observe(map.getContainer());
  }

  reloadTiles(runId) {
    // Leaflet's own redraw() would request tiles at the fractional zoom.
    this.tiles.remove().setUrl(`api/tiles/{z}/{x}/{y}.jpg?run=${runId}`, true).addTo(this.map);
  }

  showPoint(point) {
    this.map.setView(point, Math.max(this.map.getZoom(), 17), { animate: false });
  }

  fitTracks(flight) {
    const points = [...flight.tracks.vision, ...flight.tracks.gps, ...flight.buildings];
    if (points.length) this.map.fitBounds(points, { padding: [50, 50], maxZoom: 18, animate: false });
  }

  render({ flight, snapshot, selection }) {
    if (flight !== this.#flight) {
      for (const layers of [this.coverage, ...Object.values(this.pins)]) layers.clear();
      [this.#flight, this.#trackLengths] = [flight, {}];
      this.#placeLabels();
    }
    this.coverage.update(flight.footprints, snapshot.timeS);
    const changes = Object.entries(this.pins).map(([list, pins]) => pins.update(flight[list], snapshot.timeS));
    if (changes.includes(true)) this.#placeLabels();
    for (const [name, positions] of Object.entries(flight.tracks)) {
      this.#renderTrack(name, positions, countUntil(positions, snapshot.timeS));
    }
    this.footprint.setLatLngs(snapshot.footprint);
    this.#renderAircraft(snapshot);
    this.#toggleLayer(this.selectionRing, selection);
    this.#toggleLayer(this.selectionRadius, selection?.kind !== "building" && selection?.radius_m && selection)?.setRadius(selection.radius_m);
  }

  #toggleLayer(layer, position) {
    if (position) return layer.setLatLng(position).addTo(this.map);
    layer.remove();
    return null;
  }

  #renderTrack(name, positions, count) {
    if (this.#trackLengths[name] === count) return;
    this.#trackLengths[name] = count;
    const segments = [];
    for (const position of positions.slice(0, count)) {
      if (position.starts_segment || !segments.length) segments.push([]);
      segments.at(-1).push((position.latLng ??= L.latLng(position)));
    }
    this.tracks[name].setLatLngs(segments);
  }

  #renderAircraft({ position, isCurrent, vision, timeS }) {
    this.#toggleLayer(this.radius, vision)?.setRadius(vision.radius_m);
    let text = "";
    if (position && !isCurrent) text = `Last known, ${formatAge(timeS - position.time_s)} ago`;
    else if (position?.radius_m) text = `±${Math.ceil(position.radius_m)} m`;
    if (text !== this.#aircraftText) {
      this.aircraftLabel?.remove();
      this.aircraftLabel = createLabel([0, 0], text, `aircraft-label ${isCurrent ? "" : "critical"}`);
      this.aircraftLabel.setZIndexOffset(1000);
      this.#aircraftText = text;
    }
    this.#toggleLayer(this.aircraftLabel, text && position);
    const icon = this.#toggleLayer(this.aircraft, position)?.getElement();
    if (!icon) return;
    icon.classList.toggle("critical", !isCurrent);
    icon.firstChild.style.rotate = `${position.heading_deg ?? 0}deg`;
    icon.querySelector("path").style.display = position.heading_deg === undefined ? "none" : "";
    if (this.isFollowing && !this.isZooming && !this.map.getBounds().pad(-FOLLOW_MARGIN).contains(position)) {
      this.map.panTo(position, { animate: false });
    }
  }

  /** Marked points, then events, then buildings. */
  *#listVisiblePins() {
    const bounds = this.map.getBounds();
    for (const { entry, layer, isShown } of Object.values(this.pins).flatMap((pins) => pins.items)) {
      if (isShown && bounds.contains(layer.getLatLng())) {
        yield [entry, this.map.latLngToContainerPoint(layer.getLatLng())];
      }
    }
  }

  #findPin(point) {
    let [nearest, nearestPx] = [null, HIT_RADIUS_PX];
    for (const [entry, pixel] of this.#listVisiblePins()) {
      if (pixel.distanceTo(point) < nearestPx) [nearest, nearestPx] = [entry, pixel.distanceTo(point)];
    }
    return nearest;
  }

  #placeLabels() {
    const [occupied, labelled] = [[], []];
    for (const [entry, pixel] of this.#listVisiblePins()) {
      const width = Math.min(LABEL_SIZE_PX.character * entry.name.length + 20, LABEL_SIZE_PX.maxWidth);
      const box = L.bounds(pixel, pixel.add([width, LABEL_SIZE_PX.height]));
      if (occupied.some((other) => other.intersects(box))) continue;
      occupied.push(box);
      if (labelled.push(entry) === MAX_LABEL_COUNT) break;
    }
    this.labels.clearLayers();
    for (const entry of labelled) createLabel(entry, entry.name).addTo(this.labels);
  }
}
