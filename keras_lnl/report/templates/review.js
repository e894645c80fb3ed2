// The review actions, on a card, a selection or a page.

/** The rows that a decision for `item` applies to. */
function getAffectedRows(item, decision) {
  // Excluding a degraded copy must not exclude the intact ones.
  const isDegraded = item.qualityIssue && item.qualityIssue !== "blank";
  const isLinked = item.copies && $("#link-copies").checked && !(decision === NO_CLASS && isDegraded);
  if (!isLinked) return [item.row];
  // A withdrawal leaves the copies that were decided differently.
  const current = decisions.get(item.row);
  return item.copies.filter((row) => decision !== undefined || decisions.get(row) === current);
}

/** Records `getDecision(item)` for each item and its copies, as one undo step. */
function decideItems(items, getDecision) {
  const entries = new Map();
  for (const item of items) {
    if (entries.has(item.row)) continue;
    const decision = getDecision(item);
    for (const row of [item.row, ...getAffectedRows(item, decision)]) entries.set(row, decision);
  }
  decisions.update(entries);
  const summary = entries.size > 1 ? `Applied to ${formatImageCount(entries.size)}.` : "";
  showStatus(listedItems.some(isOpen) ? summary : `${summary} ${describeCompletion()}`.trim());
}

const describeCompletion = () => "Done: every image in this list is reviewed. Download the labels.";

const DECISION_GETTERS = {
  accept: (item) => task.mergeEdits(item, item.suggested),
  keep: (item) => task.mergeEdits(item, item.given),
  exclude: () => NO_CLASS,
  withdraw: () => undefined,
};

function describeRefusal(action, items) {
  if (action === "accept") return "No suggestion to accept.";
  if (!items.length) return "No undecided image on this page.";
  return action === "keep" ? "No label to keep." : "For a leak, choose Accept or Keep.";
}

/** Applies "change" or a key of DECISION_GETTERS to `items`, and then calls `onApplied`. */
function applyAction(action, items, onApplied) {
  const targets = items.filter((item) => supportsAction(item, action));
  const apply = (getDecision) => {
    decideItems(targets, getDecision);
    onApplied();
  };
  if (!targets.length) showStatus(describeRefusal(action, items));
  else if (action === "change") pickClass(targets[0], (index) => apply(task.getChange(targets, index)));
  else apply(DECISION_GETTERS[action]);
}

/** Adds or removes the tag of a card's checkbox. */
function toggleTag(checkbox) {
  const card = checkbox.closest(".card");
  const items = [itemsByCard.get(card)];
  decideItems(items, task.getChange(items, Number(checkbox.dataset.index)));
  card.focus({ preventScroll: true });
}

function undoLastAction() {
  if (!decisions.canUndo) return showStatus("Nothing to undo.");
  const rows = decisions.undo();
  const index = listedItems.findIndex((item) => item.row === rows[0]);
  if (index >= 0) moveCursor(index);
  showStatus(`Undone for ${formatImageCount(rows.length)}${index < 0 ? " outside this list" : ""}.`);
}

for (const list of [cards, viewerCards]) {
  list.addEventListener("click", (event) => {
    const checkbox = event.target.closest(".toggles button");
    if (checkbox) return toggleTag(checkbox);
    const action = event.target.closest("button[value]")?.value;
    if (action) applyAction(action, [listedItems[cursor]], () => event.target.closest(".card").focus({ preventScroll: true }));
  });
}

$("#bulk-actions").addEventListener("click", (event) => {
  const action = event.target.closest("button[value]")?.value;
  // The first click clears the selection, so a second would decide the rest of the page.
  if (!action || event.detail > 1) return;
  // The label of an "uncertain" item is more likely right than its alternative.
  const isEligible = (item) => isOpen(item) && !(action === "accept" && isInSection(item, "uncertain"));
  applyAction(action, selection.size ? [...selection] : getPageItems().filter(isEligible), clearSelection);
});

$("#undo").addEventListener("click", undoLastAction);
