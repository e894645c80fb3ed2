// The buttons that decide a whole sub-cluster, of which the gallery lists only a sample.

for (const [cluster, rows] of Object.entries(clusters)) {
  const member = rows.map((row) => itemsByRow.get(row)).find(Boolean);
  if (member) filters.cluster.add(new Option(`${task.formatLabel(member.given)}: ${formatImageCount(rows.length)}`, cluster));
}

$("#cluster-actions").addEventListener("click", async (event) => {
  const action = event.target.closest("button[value]")?.value;
  if (!action || event.detail > 1) return;
  const rows = new Set(clusters[filters.cluster.value]);
  // Keeping a cluster says that it belongs in its class, not that each flagged label is right.
  const items = (await loadAllItems())
    .filter((item) => rows.has(item.row) && isOpen(item) && !(action === "keep" && item.flagged));
  if (items.length) applyAction(action, items, () => {});
  else showStatus("No undecided image in this cluster.");
});
