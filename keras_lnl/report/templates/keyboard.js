// Review by keyboard. A key decides only a card that has the focus and is visible.

const ACTION_KEYS = { a: "accept", r: "keep", c: "change", x: "exclude", backspace: "withdraw", delete: "withdraw" };
const getColumnCount = () => (viewer.open ? 1 : getComputedStyle(cards).gridTemplateColumns.split(" ").length);
const CARD_KEYS = {
  arrowleft: () => moveCursor(cursor - 1),
  arrowright: () => moveCursor(cursor + 1),
  arrowup: () => moveCursor(cursor - getColumnCount()),
  arrowdown: () => moveCursor(cursor + getColumnCount()),
  e: () => (viewer.open ? viewer.requestClose() : showViewer(listedItems[cursor])),
  s: () => toggleSelection(listedItems[cursor]),
};
for (let digit = 1; digit <= 9; digit++) {
  CARD_KEYS[digit] = () => document.activeElement.closest(".card").querySelectorAll(".toggles button")[digit - 1]?.click();
}

function isCursorCardVisible() {
  const { x, y, width, height } = $(".picture", getCursorCard()).getBoundingClientRect();
  return getCursorCard().contains(document.elementFromPoint(x + width / 2, y + height / 2));
}

/** Moves to the next undecided card. At the end, removes the focus, so a key overwrites nothing. */
function advanceCursor() {
  const index = listedItems.findIndex((item, each) => each > cursor && isOpen(item));
  if (index >= 0) return moveCursor(index);
  document.activeElement.blur();
  const openCount = listedItems.filter(isOpen).length;
  if (openCount) showStatus(`End of the list. Press A to return to the ${formatImageCount(openCount)} skipped.`);
}

function resumeReview() {
  const index = isOpen(listedItems[cursor]) ? cursor : listedItems.findIndex(isOpen);
  if (index >= 0) moveCursor(index);
  showStatus(index >= 0 ? "" : describeCompletion());
}

/** Returns the function that handles `key`, or undefined to leave the key to the browser. */
function getKeyHandler(key, target) {
  if (key === "u") return undoLastAction;
  if (key === "/") return () => filters.search.select();
  if (!listedItems.length || !(key in ACTION_KEYS || key in CARD_KEYS)) return undefined;
  const isArrow = key.startsWith("arrow");
  if (!target.closest(".card")) {
    if (key in ACTION_KEYS) return resumeReview;
    // Menus and tabs keep their arrow keys, and the vertical ones scroll the page.
    if (isArrow && (target.closest("#filters") || key === "arrowup" || key === "arrowdown")) return undefined;
    return () => moveCursor(cursor);
  }
  if (!viewer.open && !isArrow && !isCursorCardVisible()) return () => moveCursor(cursor);
  const action = ACTION_KEYS[key];
  const isFinal = action !== "withdraw" && (action !== "change" || task.isChangeFinal);
  return CARD_KEYS[key] ?? (() => applyAction(action, [listedItems[cursor]], isFinal ? advanceCursor : () => {}));
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || $("#picker").open) return;
  if (event.target.closest("#annotator-filters")) return;
  const key = event.key.toLowerCase();
  if (event.target === filters.search) {
    if (key === "enter" && !event.isComposing && listedItems.length) moveCursor(cursor);
    return;
  }
  const handler = getKeyHandler(key, event.target);
  if (!handler) return;
  // This also stops a focused menu from selecting the option that starts with the letter.
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) handler();
});
