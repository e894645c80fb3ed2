// A reviewer's decisions and their undo history, in local storage. A decision is a row's
// label, or NO_CLASS to exclude the image. For a leak, NO_CLASS confirms it and a label dismisses it.

const MAX_HISTORY_LENGTH = 200;

class Decisions extends EventTarget {
  #key = `keras-lnl:${runKey}`;
  #labels = {};
  #history = [];

  constructor() {
    super();
    this.#load();
    // The same report may be open in another tab, whose decisions must not be overwritten.
    addEventListener("storage", () => {
      this.#load();
      this.dispatchEvent(new Event("change"));
    });
  }

  get size() {
    return Object.keys(this.#labels).length;
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  /** The decision for `row`, or undefined. */
  get(row) {
    return this.#labels[row];
  }

  /** Applies [row, decision] pairs as one undo step. An undefined decision withdraws the row's. */
  update(entries) {
    const changes = [...entries].filter(([row, label]) => label !== this.get(row));
    if (!changes.length) return;
    const previous = changes.map(([row]) => [row, this.get(row)]);
    this.#history = [...this.#history, previous].slice(-MAX_HISTORY_LENGTH);
    this.#write(changes);
  }

  /** Reverts the last update and returns its rows. */
  undo() {
    const previous = this.#history.pop();
    this.#write(previous);
    return previous.map(([row]) => row);
  }

  #write(entries) {
    for (const [row, label] of entries) {
      // JSON stores an undefined array element as null.
      if (label === undefined || label === null) delete this.#labels[row];
      else this.#labels[row] = label;
    }
    this.#accessStorage(() => {
      localStorage.setItem(this.#key, JSON.stringify([this.#labels, this.#history]));
    });
    this.dispatchEvent(new Event("change"));
  }

  #load() {
    this.#accessStorage(() => {
      [this.#labels, this.#history] = JSON.parse(localStorage.getItem(this.#key)) ?? [{}, []];
    });
  }

  #accessStorage(operation) {
    try {
      operation();
    } catch {
      showWarning("This browser will not keep your decisions. Download them before you leave.");
    }
  }
}

const decisions = new Decisions();
const isOpen = (item) => decisions.get(item.row) === undefined;
