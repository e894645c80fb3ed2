// The code that is specific to one class for each image. A label is an index into `classNames`.
// tag_task.js defines the same object for tags.

const SPECIAL_LABEL_NAMES = { [NO_CLASS]: "no class", [UNLABELLED]: "no label" };
const getClassName = (index) => classNames[index] ?? SPECIAL_LABEL_NAMES[index];

function describeEvidence(item) {
  const describe = (probability, claim) =>
    probability === undefined ? undefined : `${formatProbability(probability)} chance ${claim}`;
  const isConsensus = item.votes || item.given === UNLABELLED;
  return (item.likely === NO_CLASS ? describe(item.outOfClassProbability, "of no class") : undefined)
    ?? (isConsensus ? describe(item.suggestedProbability, `of ${getClassName(item.likely)}`) : undefined)
    ?? describe(item.cleanProbability, "label is right")
    ?? (item.flagged ? "flagged" : "not flagged");
}

/** The number of votes for each class, most first. Only the viewer shows the annotators' names. */
function createVoteTallies(votes) {
  const tallies = [...Map.groupBy(votes, ([label]) => label)].map(([label, entries]) => ({
    label,
    count: entries.reduce((sum, [, , count]) => sum + count, 0),
    names: entries.flatMap(([, annotator]) => annotatorNames[annotator] ?? []),
  }));
  return tallies.sort((a, b) => b.count - a.count || a.label - b.label).map(({ label, count, names }) => {
    const tally = createElement("li", { title: names.join(", ") });
    tally.append(
      createElement("bdi", { textContent: classNames[label] }),
      `\u00a0(${formatNumber(count)})`,
      createElement("span", { className: "voters", textContent: names.length ? ` ${tally.title}` : "" }),
    );
    return tally;
  });
}

const task = {
  formatLabel: getClassName,
  anyOption: "any class",
  getMenuKeys: (item, field) => [item[field]],
  getMenuName: (field, key) => getClassName(key),

  /** Fills the part of a card that class_task.html defines. */
  renderLabel(card, item) {
    setText($(".given", card), getClassName(item.given));
    setText($(".suggested", card), getClassName(item.suggested));
    setText($(".evidence", card), describeEvidence(item));
    if (isInSection(item, "uncertain")) $(".relation", card).textContent = "or perhaps";
    $(".relation", card).hidden = $(".suggested", card).hidden = !hasSuggestion(item);
    $(".given", card).hidden = $("dt", card).hidden = item.given === UNLABELLED;
    $(".votes", card).replaceChildren(...createVoteTallies(item.votes ?? []));
  },

  /** Returns the function that gives an item's decision, once `index` is chosen for `items`. */
  getChange: (items, index) => () => index,
  isChangeFinal: true,
  /** The decision when Accept or Keep chooses `label` for an item that may have been changed. */
  mergeEdits: (item, label) => label,

  csvColumns: "label,confirmed",
  /** The cells of `csvColumns`, as a string for each of an item's CSV rows. */
  getCsvRows(item, decision, confirmedEarlier, quotedNames) {
    const label = decision === undefined || decision === NO_CLASS ? item.given : decision;
    return [`${quotedNames[label] ?? '""'},${Number(decision !== undefined || Boolean(confirmedEarlier))}`];
  },
  getExcludedCsvRow: (quotedLabel) => `${quotedLabel},1`,
};
