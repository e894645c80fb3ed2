// The listed items: their pages, the cursor and the selection.

// Twelve fill whole rows of two, three, four or six cards.
const PAGE_SIZE = 12;
const cards = $("#cards");
const selection = new Set();
let listedItems = [];
let cursor = 0;

const getPageStart = () => cursor - (cursor % PAGE_SIZE);
const getPageItems = () => listedItems.slice(getPageStart(), getPageStart() + PAGE_SIZE);
const getCursorCard = () => cards.children[cursor - getPageStart()];

/** Lists `items`, with the cursor on the first that has no decision. */
function showItems(items) {
  listedItems = items;
  cursor = Math.max(0, items.findIndex(isOpen));
  selection.clear();
  showStatus("");
  renderPage();
}

function renderPage() {
  const start = getPageStart();
  const items = getPageItems();
  const end = start + items.length;
  cards.replaceChildren(...items.map((item) => createCard(item)));
  $("#range").textContent = end
    ? `${formatNumber(start + 1)}–${formatNumber(end)} of ${formatNumber(listedItems.length)}`
    : "No image matches these filters.";
  $("#previous").disabled = start === 0;
  $("#next").disabled = end === listedItems.length;
  renderSelection();
  renderProgress();
}

function renderSelection() {
  for (const card of cards.children) $(".select input", card).checked = selection.has(itemsByCard.get(card));
  $("#scope").textContent = selection.size ? `${formatNumber(selection.size)} selected` : "Rest of page";
  $("#clear-selection").hidden = !selection.size;
}

function renderProgress() {
  const items = [...(sections.get(filters.section.value) ?? sections.get(""))];
  const reviewedCount = items.filter((item) => !isOpen(item)).length;
  const otherCount = decisions.size - reviewedCount;
  $("#progress").textContent = `${formatNumber(reviewedCount)} of ${formatNumber(items.length)} reviewed`
    + (otherCount ? `, and ${formatNumber(otherCount)} more` : "");
  $("#undo").disabled = !decisions.canUndo;
}

function toggleSelection(item) {
  if (!selection.delete(item)) selection.add(item);
  renderSelection();
}

function clearSelection() {
  selection.clear();
  renderSelection();
}

function moveCursor(index) {
  const start = getPageStart();
  cursor = Math.max(0, Math.min(index, listedItems.length - 1));
  if (getPageStart() !== start) renderPage();
  if (viewer.open) showViewer(listedItems[cursor]);
  else getCursorCard().focus({ preventScroll: true });
  getCursorCard().scrollIntoView({ block: "nearest" });
}

function setCursorFromEvent(event) {
  const index = [...cards.children].indexOf(event.target.closest(".card"));
  if (index >= 0) cursor = getPageStart() + index;
}

cards.addEventListener("focusin", setCursorFromEvent);
cards.addEventListener("click", setCursorFromEvent);
cards.addEventListener("click", ({ target }) => {
  if (target.closest(".enlarge")) showViewer(listedItems[cursor]);
  else if (target.matches(".select input")) toggleSelection(listedItems[cursor]);
});
$("#previous").addEventListener("click", () => moveCursor(getPageStart() - PAGE_SIZE));
$("#next").addEventListener("click", () => moveCursor(getPageStart() + PAGE_SIZE));
$("#previous-image").addEventListener("click", () => moveCursor(cursor - 1));
$("#next-image").addEventListener("click", () => moveCursor(cursor + 1));
$("#clear-selection").addEventListener("click", clearSelection);
viewer.addEventListener("cancel", () => {
  // Closing restores the focus, and so the cursor, to the card that opened the viewer.
  const index = cursor;
  viewer.close();
  viewerCards.replaceChildren();
  moveCursor(index);
});
decisions.addEventListener("change", renderProgress);
