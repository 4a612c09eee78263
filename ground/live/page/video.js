// The annotated video: live, or a past flight's frame at the selected time.

import { fetchResponse, sleep } from "./api.js";
import { setText } from "./format.js";

const IDLE_MS = 100;
const RETRY_MS = 1000;
const STALE_MS = 2500;

export class VideoPane {
  #figure = document.getElementById("video");
  #canvas = this.#figure.querySelector("canvas");
  #source = null;
  #frame = null;

  /** `onPoint` receives fractions of the image, and the time of the frame that was on screen. */
  constructor(onPoint) {
    let pressed;
    this.#canvas.addEventListener("pointerdown", ({ offsetX, offsetY }) => {
      const clamp = (fraction) => Math.min(Math.max(fraction, 0), 1);
      const [x, y] = [offsetX / this.#canvas.clientWidth, offsetY / this.#canvas.clientHeight];
      pressed = { x: clamp(x), y: clamp(y), time_s: this.#frame.timeS };
    });
    this.#canvas.addEventListener("click", () => pressed && onPoint(pressed));
    document.getElementById("enlarge").addEventListener("click", ({ target }) => {
      target.ariaPressed = target.ariaPressed !== "true";
    });
    this.#fetchFrames();
  }

  render({ flightId, flight, snapshot, isLive, isLatest }) {
    const path = `flights/${flightId}/frame?time_s=${snapshot.timeS}`;
    if (isLive) this.#source = isLatest ? { flightId, isLive } : null;
    else this.#source = flight.hasFrames ? { flightId, path } : null;
    const frame = this.#frame;
    this.#figure.hidden = !this.#source || frame?.flightId !== flightId;
    const isStale = isLive ? performance.now() - frame?.arrivalMs > STALE_MS : Boolean(frame?.isMissing);
    this.#figure.classList.toggle("stale", isStale);
    const hint = `Select a point in the video to ${isLive ? "mark" : "locate"} it.`;
    setText(this.#figure.lastElementChild, isStale ? "No video" : hint);
  }

  async #fetchFrames() {
    let fetchedPath;
    for (;;) {
      const source = this.#source;
      if (!source || document.hidden || (source.path && source.path === fetchedPath)) {
        await sleep(IDLE_MS);
        continue;
      }
      try {
        const after = this.#frame?.flightId === source.flightId ? this.#frame.timeS : 0;
        await this.#showFrame(await fetchResponse(source.path ?? `video?after=${after}`), source);
        fetchedPath = source.path;
      } catch {
        if (this.#frame) this.#frame.isMissing = true;
        await sleep(RETRY_MS);
      }
    }
  }

  async #showFrame(response, { flightId }) {
    if (!response.headers.has("X-Frame-Time")) {
      if (this.#frame) this.#frame.isMissing = true;
      return;
    }
    const image = await createImageBitmap(await response.blob());
    Object.assign(this.#canvas, { width: image.width, height: image.height });
    this.#canvas.getContext("2d").drawImage(image, 0, 0);
    image.close();
    const timeS = Number(response.headers.get("X-Frame-Time"));
    this.#frame = { flightId, timeS, arrivalMs: performance.now() };
  }
}
