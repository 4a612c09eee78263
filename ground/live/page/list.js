// The list of buildings, marked points or events. Only the rows in view exist, and new entries
// are appended, so that no row moves under the pointer.

import { foldText, formatClock, setText } from "./format.js";

const ROW_HEIGHT_PX = 48;
const TAB_TITLES = { buildings: "Buildings", marks: "Points", events: "Events" };

export function describeEntry(flight, entry) {
  const details = [
    entry.time_s !== undefined && formatClock(flight, entry.time_s),
    entry.score !== undefined && `score ${entry.score.toFixed(2)}`,
    entry.kind !== "building" && entry.radius_m && `within ${Math.ceil(entry.radius_m)} m (95%)`,
    entry.reason,
  ];
  return details.filter(Boolean).join(", ");
}

export class EntryList {
  #tab = "buildings";
  #rows = new Map();
  #view;
  #scroller = document.getElementById("list");
  #container = document.getElementById("rows");
  #search = document.getElementById("search");

  constructor(onSelect) {
    this.onSelect = onSelect;
    const restart = () => {
      this.#scroller.scrollTop = 0;
      this.render(this.#view);
    };
    for (const tab of Object.keys(TAB_TITLES)) {
      document.getElementById(`tab-${tab}`).addEventListener("click", () => {
        [this.#tab, this.#search.value] = [tab, ""];
        restart();
      });
    }
    this.#search.addEventListener("input", restart);
    this.#scroller.addEventListener("scroll", () => this.render(this.#view));
  }

  render(view) {
    const { flight, selection, live, snapshot } = (this.#view = view);
    const listUntilNow = (tab) => flight[tab].filter((entry) => entry.time_s <= snapshot.timeS);
    for (const [tab, title] of Object.entries(TAB_TITLES)) {
      const button = document.getElementById(`tab-${tab}`);
      setText(button, `${title} ${listUntilNow(tab).length}`);
      button.ariaSelected = tab === this.#tab;
    }
    const query = foldText(this.#search.value.trim());
    const entries = listUntilNow(this.#tab).filter(
      (entry) => !query || (entry.searchText ??= foldText(`${entry.name} ${entry.id ?? ""}`)).includes(query),
    );
    this.#container.style.height = `${entries.length * ROW_HEIGHT_PX}px`;
    setText(document.getElementById("empty-list"), entries.length ? "" : query ? "No match." : "None yet.");

    const first = Math.floor(this.#scroller.scrollTop / ROW_HEIGHT_PX);
    const shown = entries.slice(first, first + Math.ceil(this.#scroller.clientHeight / ROW_HEIGHT_PX) + 2);
    const idsInView = new Set(live?.in_view);
    const rows = new Map(shown.map((entry) => [entry, this.#rows.get(entry) ?? this.#createRow(entry)]));
    for (const [entry, row] of this.#rows) if (!rows.has(entry)) row.remove();
    [...rows].forEach(([entry, row], index) => {
      const isInView = entry.kind === "building" && idsInView.has(entry.id);
      if (this.#container.children[index] !== row) {
        this.#container.insertBefore(row, this.#container.children[index] ?? null);
      }
      row.style.top = `${(first + index) * ROW_HEIGHT_PX}px`;
      row.ariaCurrent = entry === selection;
      row.classList.toggle("in-view", isInView);
      setText(row.lastChild, describeEntry(flight, entry) + (isInView ? ", in view" : ""));
    });
    this.#rows = rows;
  }

  #createRow(entry) {
    const row = Object.assign(document.createElement("button"), { title: entry.name });
    row.append(
      Object.assign(document.createElement("bdi"), { textContent: entry.name }),
      document.createElement("small"),
    );
    row.classList.toggle("warning", Boolean(entry.is_warning));
    row.addEventListener("click", () => this.onSelect(entry));
    return row;
  }
}
