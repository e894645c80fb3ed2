// The sections, the search and the menus, which select the items that the gallery lists.

const filters = $("#filters").elements;
const STATE_PREDICATES = {
  "": () => true,
  open: isOpen,
  reviewed: (item) => !isOpen(item),
  flagged: (item) => item.flagged,
};
// The items that match the section and the search.
let candidates = [];

// An index into `annotatorNames` in the section "annotator", and otherwise undefined.
let disputedAnnotator;

const matchesMenu = (values, field) =>
  values[field] === "" ? () => true : (item) => task.getMenuKeys(item, field).includes(Number(values[field]));

/** In the section "annotator", that annotator's vote on `item` if it differs from the consensus. */
function getDisputedLabel(item) {
  if (disputedAnnotator === undefined || item.likely === NO_CLASS) return undefined;
  return item.votes?.find(([label, annotator]) => annotator === disputedAnnotator && label !== item.likely)?.[0];
}

function getSectionItems(section) {
  if (section === "all") return allItems;
  if (section === "annotator") return allItems.filter((item) => getDisputedLabel(item) !== undefined);
  const items = [...sections.get(section)];
  if (section !== "sub_cluster") return items;
  const rows = new Set(clusters[filters.cluster.value]);
  return items.filter((item) => rows.has(item.row));
}

/** Lists each menu's classes, with counts under all the other filters. */
function renderMenus(values) {
  const matchesState = STATE_PREDICATES[filters.state.value];
  for (const [field, otherField] of [["given", "likely"], ["likely", "given"]]) {
    const matchesOther = matchesMenu(values, otherField);
    const counts = new Map(values[field] === "" ? [] : [[Number(values[field]), 0]]);
    for (const item of candidates) {
      if (!matchesOther(item) || !matchesState(item)) continue;
      for (const key of task.getMenuKeys(item, field)) counts.set(key, (counts.get(key) ?? 0) + 1);
    }
    const options = [...counts]
      .sort(([a], [b]) => a - b)
      .map(([key, count]) => new Option(`${task.getMenuName(field, key)} (${formatNumber(count)})`, key));
    filters[field].replaceChildren(new Option(task.anyOption, ""), ...options);
    filters[field].value = values[field];
  }
}

const getMenuValues = () => ({ given: filters.given.value, likely: filters.likely.value });

// Runs only when a filter changes, so that a card stays listed after it is decided.
async function applyFilters(values = getMenuValues()) {
  const section = filters.section.value;
  if (!sections.has(section) && !allItems) {
    renderMenus(values);
    showStatus("Loading all images…");
    await loadAllItems();
    return applyFilters(); // The filters may have changed during the load.
  }
  if (section !== "annotator") disputedAnnotator = undefined;
  const query = filters.search.value.trim().toLowerCase();
  candidates = getSectionItems(section);
  if (query) {
    if (section === "all") candidates = candidates.concat(heldOutItems);
    // An exact match comes first, so that row 7 precedes row 70.
    const { true: exact = [], false: partial = [] } = Object.groupBy(
      candidates.filter((item) => item.id.toLowerCase().includes(query)),
      (item) => item.id.length === query.length,
    );
    candidates = exact.concat(partial);
  }
  for (const note of document.querySelectorAll("[data-section]")) note.hidden = note.dataset.section !== section;
  $("#annotator-tab").hidden = section !== "annotator";
  renderMenus(values);
  const [matchesGiven, matchesLikely] = ["given", "likely"].map((field) => matchesMenu(values, field));
  const matchesState = STATE_PREDICATES[filters.state.value];
  showItems(candidates.filter((item) => matchesGiven(item) && matchesLikely(item) && matchesState(item)));
}

function showSection(section, { given = "", likely = "", state = "", search = "" } = {}) {
  filters.section.value = section;
  filters.state.value = state;
  filters.search.value = search;
  applyFilters({ given, likely });
}

function showDisputedVotes(annotator) {
  disputedAnnotator = annotator;
  $("#annotator-tab bdi").textContent = annotatorNames[annotator];
  showSection("annotator");
}

$("#filters").addEventListener("submit", (event) => event.preventDefault());
$("#filters").addEventListener("input", ({ target }) => {
  if (target.name === "section") showSection(target.value);
  else if (target.name === "search" && filters.section.value !== "all") showSection("all", { search: target.value });
  else if (target.name === "cluster") showSection("sub_cluster");
  else applyFilters();
});

$("#classes").addEventListener("click", (event) => {
  const link = event.target.closest("a[data-given]");
  if (link) showSection("all", link.dataset);
});

decisions.addEventListener("change", () => {
  if (filters.state.value !== "") renderMenus(getMenuValues());
});
