// The run's images as items, from build_review_data in gallery.py. The items of the sections are
// available at once; the table of all training rows is decompressed on first use.
//
// An item's `row` is its key, `given` its label, `likely` its label according to the audit, and
// `suggested` what Accept decides. `copies` lists the rows of its duplicate `group`, its own included.

const UNLABELLED = -1;
const NO_CLASS = -2;
const {
  classNames, trainingItems, heldOutItems, leaks, sectionRows, copyGroups, clusters, annotatorNames, annotators,
  thumbnails, packedTable, key: runKey,
} = JSON.parse($("#review-data").textContent);

const itemsByRow = new Map([...trainingItems, ...heldOutItems].map((item) => [item.row, item]));
// A leak is decided apart from the label of its held-out image.
for (const [row, trainingCopy] of leaks) {
  const heldOutImage = itemsByRow.get(row);
  const leak = { ...heldOutImage, row: `leak/${row}`, suggested: NO_CLASS, heldOutImage, trainingCopy };
  itemsByRow.set(leak.row, leak);
}

const sections = new Map(
  Object.entries(sectionRows).map(([name, rows]) => [name, new Set(rows.map((row) => itemsByRow.get(row)))]),
);
const isInSection = (item, name) => sections.get(name)?.has(item) ?? false;

function assignCopies(items, groups) {
  const groupsByRow = new Map(Object.entries(groups).flatMap(([group, rows]) => rows.map((row) => [row, group])));
  for (const item of items) {
    if (!groupsByRow.has(item.row)) continue;
    item.group = groupsByRow.get(item.row);
    item.copies = groups[item.group];
  }
}
assignCopies(trainingItems, copyGroups);

async function unpackTable() {
  const text = atob(packedTable);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const table = await new Response(stream).json();
  let offset = 0;
  if (table.votes) table.votes.ends = table.votes.lengths.map((length) => (offset += length));
  return table;
}

let tablePromise;
const loadTable = () => (tablePromise ??= unpackTable());

/** A training item that is in no section. Getters keep a million of them small. */
class TableItem {
  constructor(table, row) {
    this.table = table;
    this.row = row;
    this.given = table.labels[row];
    this.likely = table.likely[row] ?? this.given;
  }

  get id() {
    return this.table.ids?.[this.row] ?? String(this.row);
  }

  get flagged() {
    return this.given === UNLABELLED ? this.likely === NO_CLASS : this.table.likely[this.row] !== null;
  }

  get qualityIssue() {
    return this.table.qualityIssues[this.row] ?? "";
  }

  get suggested() {
    return this.qualityIssue === "blank" ? NO_CLASS : this.likely;
  }

  /** [label, annotator, count] for each vote, or undefined in a run without votes. */
  get votes() {
    if (!this.table.votes) return undefined;
    const { lengths, ends, columns } = this.table.votes;
    const votes = [];
    for (let entry = ends[this.row] - lengths[this.row]; entry < ends[this.row]; entry++) {
      votes.push(columns.map((column) => column[entry]));
    }
    return votes;
  }

  get original() {
    const { originals } = this.table;
    const directory = originals?.directories[originals.directoryIndices[this.row]];
    if (!directory) return null;
    return directory + (originals.names[this.row] ?? this.id.split("/").map(encodeURIComponent).join("/"));
  }
}

let allItems;
/** Every training row: those of the sections, which have thumbnails, and then the rest in row order. */
async function loadAllItems() {
  const table = await loadTable();
  if (!allItems) {
    allItems = [...trainingItems];
    for (const row of table.labels.keys()) {
      if (!itemsByRow.has(row)) allItems.push(new TableItem(table, row));
    }
    assignCopies(allItems, table.copyGroups);
  }
  return allItems;
}
