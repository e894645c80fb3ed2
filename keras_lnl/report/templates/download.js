// The download: every training row, and the held-out images that have a decision.

function isFalseLeak(heldOutImage) {
  const decision = decisions.get(`leak/${heldOutImage.row}`);
  return decision !== undefined && decision !== NO_CLASS;
}

function buildLabelsCsv(table) {
  const quote = (cell) => `"${cell.replaceAll('"', '""')}"`;
  const quotedNames = table.classCells.map(quote);
  const heldOut = heldOutItems.filter((item) => !isOpen(item) || isFalseLeak(item));
  const formatEnd = (split, falseLeak) => (heldOut.length ? `,${split},${Number(falseLeak)}\n` : "\n");
  const trainingEnd = formatEnd("train", false);
  // The byte order mark tells a spreadsheet that the file is UTF-8.
  const lines = [`\ufeffid,${task.csvColumns},exclude${heldOut.length ? ",split,false_leak" : ""}\n`];

  function addLines(item, idCell, confirmedEarlier, end) {
    const decision = decisions.get(item.row);
    for (const cells of task.getCsvRows(item, decision, confirmedEarlier, quotedNames)) {
      lines.push(`${idCell},${cells},${Number(decision === NO_CLASS)}${end}`);
    }
  }

  for (const row of table.labels.keys()) {
    const idCell = table.ids ? quote(table.idCells[row] ?? table.ids[row]) : row;
    addLines(itemsByRow.get(row) ?? new TableItem(table, row), idCell, table.confirmed[row], trainingEnd);
  }
  for (const [idCell, labelCell] of table.excludedCells) {
    lines.push(`${quote(idCell)},${task.getExcludedCsvRow(quote(labelCell))},1${trainingEnd}`);
  }
  for (const item of heldOut) addLines(item, quote(item.idCell), undefined, formatEnd(item.split, isFalseLeak(item)));
  return new Blob([lines.join("")], { type: "text/csv" });
}

$("#download").addEventListener("click", async () => {
  const href = URL.createObjectURL(buildLabelsCsv(await loadTable()));
  createElement("a", { href, download: "reviewed-labels.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});
