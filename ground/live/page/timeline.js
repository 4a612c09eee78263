// The time slider, over a strip that shows when a position source or the link had failed.

import { formatClock, setText } from "./format.js";

const PLAYBACK_SPEED = 4;
const PLAYBACK_STEP_MS = 100;
// Later rows are painted over earlier ones.
const STRIP_COLOURS = [
  ["fix", { available: "#2a9d58", lost: "#6b7887" }],
  ["gps", { absent: "#ffb43c", suspect: "#ff6b6b" }],
  ["daemon", { lost: "#a81616" }],
  ["link", { lost: "#a81616" }],
];

export class Timeline {
  /** The selected time, or null for the newest. */
  timeS = null;
  #timer = null;
  #range = [0, 0];
  #slider = document.getElementById("time");

  constructor(onChange) {
    this.onChange = onChange;
    this.#slider.addEventListener("input", () => {
      const [startS, endS] = this.#range;
      const fraction = this.#slider.valueAsNumber;
      this.seek(fraction < 1 ? startS + fraction * (endS - startS) : null);
    });
    document.getElementById("latest").addEventListener("click", () => this.seek(null));
    document.getElementById("play").addEventListener("click", () => this.#togglePlayback());
  }

  seek(timeS) {
    this.timeS = timeS;
    if (timeS === null && this.#timer) this.#togglePlayback();
    this.onChange();
  }

  #togglePlayback() {
    clearInterval(this.#timer);
    this.#timer = this.#timer ? null : setInterval(() => this.#advance(), PLAYBACK_STEP_MS);
    this.onChange();
  }

  #advance() {
    const timeS = (this.timeS ?? this.#range[0]) + (PLAYBACK_SPEED * PLAYBACK_STEP_MS) / 1000;
    this.seek(timeS < this.#range[1] ? timeS : null);
  }

  render({ flight, snapshot, endS, isLive }) {
    const startS = Math.min(flight.startS, endS);
    const toFraction = (timeS) => (endS > startS ? (timeS - startS) / (endS - startS) : 1);
    this.#range = [startS, endS];
    this.#slider.value = toFraction(snapshot.timeS);
    setText(document.getElementById("clock"), flight.entryCount ? formatClock(flight, snapshot.timeS) : "");
    setText(document.getElementById("latest"), isLive ? "Live" : "End");
    document.getElementById("latest").ariaPressed = this.timeS === null;
    document.getElementById("play").ariaPressed = Boolean(this.#timer);

    const strip = document.getElementById("timeline-states");
    const context = strip.getContext("2d");
    context.clearRect(0, 0, strip.width, 1);
    for (const [subject, colours] of STRIP_COLOURS) {
      flight.states[subject].forEach((change, index, changes) => {
        const [start, end] = [change.time_s, changes[index + 1]?.time_s ?? endS].map(toFraction);
        context.fillStyle = colours[change.state] ?? "transparent";
        context.fillRect(start * strip.width, 0, Math.max((end - start) * strip.width, 1), 1);
      });
    }
  }
}
