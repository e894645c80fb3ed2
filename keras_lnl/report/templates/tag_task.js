// The code that is specific to several tags for each image. A label is a string of ascending
// indices into `classNames`, such as "" or "3,17". class_task.js documents the object.

const decodeTags = (label) => new Set(typeof label === "string" && label ? label.split(",").map(Number) : []);
const encodeTags = (tags) => [...tags].sort((a, b) => a - b).join();

function getCurrentTags(item) {
  const decision = decisions.get(item.row);
  return decodeTags(decision === undefined || decision === NO_CLASS ? item.given : decision);
}

/** The tags that `label` adds to the item or removes from it. */
const getChangedTags = (item, label) =>
  label === NO_CLASS ? new Set() : decodeTags(item.given).symmetricDifference(decodeTags(label));

/** The tags on a card, which a decision confirms: those in doubt, the given ones, and those added. */
const getShownTags = (item) => new Set([
  ...getChangedTags(item, item.suggested), ...getChangedTags(item, item.likely), ...decodeTags(item.given),
  ...getCurrentTags(item),
]);

function createTagToggles(item) {
  const [given, current] = [decodeTags(item.given), getCurrentTags(item)];
  const suggested = getChangedTags(item, item.suggested);
  return [...getShownTags(item)].map((tag) => {
    const toggle = createElement("button", { tabIndex: -1, role: "checkbox", ariaChecked: current.has(tag) });
    toggle.dataset.index = tag;
    toggle.append(setText(createElement("bdi"), classNames[tag]));
    if (suggested.has(tag)) {
      const probability = item.errorProbabilities?.[tag];
      const advice = (given.has(tag) ? "remove" : "add") + (isInSection(item, "uncertain") ? "?" : "");
      const textContent = probability === undefined ? advice : `${advice} ${formatProbability(probability)}`;
      toggle.append(" ", createElement("span", { className: "advice", textContent }));
    }
    return toggle;
  });
}

const task = {
  formatLabel: (label) => [...decodeTags(label)].map((tag) => classNames[tag]).join(", ") || "no tags",

  anyOption: "any tag",
  // A key of the menu "likely" is twice the tag's index, plus 1 if the tag is to be removed.
  getMenuKeys(item, field) {
    if (field === "given") return decodeTags(item.given).values().toArray();
    if (!item.flagged) return [];
    const given = decodeTags(item.given);
    return [...getChangedTags(item, item.likely)].map((tag) => 2 * tag + given.has(tag));
  },
  getMenuName: (field, key) =>
    field === "given" ? classNames[key] : `${key % 2 ? "remove" : "add"} ${classNames[key >> 1]}`,

  renderLabel: (card, item) => $(".toggles", card).replaceChildren(...createTagToggles(item)),

  // Removes the tag if all of `items` have it, and otherwise adds it.
  getChange(items, tag) {
    const method = items.every((item) => getCurrentTags(item).has(tag)) ? "delete" : "add";
    return (item) => {
      const tags = getCurrentTags(item);
      tags[method](tag);
      return encodeTags(tags);
    };
  },
  isChangeFinal: false,
  // Accept and Keep answer the suggestions, and must not revert the reviewer's edits to other tags.
  mergeEdits(item, label) {
    if (label === NO_CLASS) return label;
    const edits = getCurrentTags(item).symmetricDifference(decodeTags(item.given));
    return encodeTags(decodeTags(label).symmetricDifference(edits.difference(getChangedTags(item, item.suggested))));
  },

  csvColumns: "tag,label,confirmed",
  getCsvRows(item, decision, confirmedEarlier, quotedNames) {
    const present = getCurrentTags(item);
    const isReviewed = decision !== undefined && decision !== NO_CLASS;
    const confirmed = decodeTags(confirmedEarlier).union(isReviewed ? getShownTags(item) : new Set());
    const rows = [...present.union(confirmed)].sort((a, b) => a - b)
      .map((tag) => `${quotedNames[tag]},${Number(present.has(tag))},${Number(confirmed.has(tag))}`);
    // The columns about the whole image need a row.
    return rows.length || (decision !== NO_CLASS && !item.split) ? rows : ['"",,0'];
  },
  getExcludedCsvRow: () => '"",,0',
};
