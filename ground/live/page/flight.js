// A flight's entries, indexed so that its state at any time can be looked up.

const MAX_POSITION_AGE_S = 12;
const SUBJECT_NAMES = {
  gps: "GPS",
  fix: "Visual fix",
  link: "Radio link",
  daemon: "Onboard results",
  aiding: "Aiding",
};
export const FAULT_STATES = new Set(["absent", "suspect", "lost"]);

/** The number of `entries` at or before `timeS`. */
export function countUntil(entries, timeS) {
  let [low, high] = [0, entries.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (entries[middle].time_s <= timeS) low = middle + 1;
    else high = middle;
  }
  return low;
}

function findLatest(entries, timeS) {
  return entries[countUntil(entries, timeS) - 1];
}

export class Flight {
  entryCount = 0;
  startS = Infinity;
  endS = -Infinity;
  tracks = { gps: [], "suspect gps": [], vision: [] };
  states = { gps: [], fix: [], link: [], daemon: [], aiding: [] };
  footprints = [];
  buildings = [];
  marks = [];
  events = [];
  #buildingsById = new Map();

  /** `header` is a response of the entries endpoint. */
  constructor(header = {}) {
    this.logId = header.log_id;
    this.name = header.name;
    this.utcOffsetS = header.utc_offset_s ?? null;
    this.hasFrames = header.has_frames;
  }

  addEntry(entry) {
    this.entryCount += 1;
    this.startS = Math.min(this.startS, entry.time_s);
    this.endS = Math.max(this.endS, entry.time_s);
    switch (entry.kind) {
      case "position":
        (this.tracks[entry.source] ?? this.tracks.vision).push(entry);
        break;
      case "footprint":
        this.footprints.push(entry);
        break;
      case "building":
        this.#addBuilding(entry);
        break;
      case "mark":
        this.marks.push(entry);
        break;
      case "state":
        this.#addStateChange(entry);
        break;
      case "message":
        this.events.push({ ...entry, name: entry.text });
        break;
    }
  }

  #addBuilding(entry) {
    const known = this.#buildingsById.get(entry.id);
    if (known) {
      known.score = Math.max(known.score, entry.score);
      known.time_s = Math.min(known.time_s, entry.time_s);
    } else {
      this.#buildingsById.set(entry.id, entry);
      this.buildings.push(entry);
    }
  }

  #addStateChange(entry) {
    const position = this.#findTrustedPosition(entry.time_s);
    const isFirst = this.states[entry.subject].push(entry) === 1;
    if (isFirst && entry.subject === "fix" && entry.state === "lost") return; // normal at take-off
    this.events.push({
      ...entry,
      lat: position?.lat,
      lon: position?.lon,
      name: `${SUBJECT_NAMES[entry.subject]} ${entry.state}`,
      is_warning: FAULT_STATES.has(entry.state),
    });
  }

  /** The newest position that is not from a suspect GPS. */
  #findTrustedPosition(timeS) {
    const [gps, vision] = [this.tracks.gps, this.tracks.vision].map((t) => findLatest(t, timeS));
    return gps && vision ? (gps.time_s > vision.time_s ? gps : vision) : (gps ?? vision);
  }

  /** Everything that the page shows about the instant `timeS`. */
  getSnapshot(timeS) {
    const changes = Object.fromEntries(
      Object.entries(this.states).map(([subject, list]) => [subject, findLatest(list, timeS)]),
    );
    const isLinkLost = changes.link?.state === "lost";
    const isReporting = !isLinkLost && changes.daemon?.state !== "lost";
    const findRecent = (entries, isValid) => {
      const entry = findLatest(entries, timeS);
      return isValid && timeS - entry?.time_s <= MAX_POSITION_AGE_S ? entry : undefined;
    };
    const isGpsGood = (changes.gps?.state ?? "good") === "good";
    const gps = findRecent(this.tracks.gps, isGpsGood && !isLinkLost);
    const vision = findRecent(this.tracks.vision, isReporting && changes.fix?.state === "available");
    const isGpsLagging = gps && vision && vision.time_s - gps.time_s > 2;
    const current = isGpsLagging ? vision : (gps ?? vision);
    return {
      timeS,
      changes,
      isReporting,
      vision,
      isCurrent: Boolean(current),
      position: current ?? this.#findTrustedPosition(timeS),
      footprint: findRecent(this.footprints, isReporting)?.corners ?? [],
    };
  }
}
