// The table of annotators. It renders a few rows at a time, since there can be thousands.

const ANNOTATOR_BATCH_SIZE = 15;
const annotatorFilters = $("#annotator-filters").elements;
const ANNOTATOR_SORT_KEYS = {
  accuracy: ({ accuracy }) => accuracy,
  errors: ({ accuracy, voteCount }) => (accuracy - 1) * voteCount,
  votes: ({ voteCount }) => -voteCount,
};
let annotatorLimit = ANNOTATOR_BATCH_SIZE;

function createAnnotatorRow({ index, voteCount, accuracy, disputedCount, confusions }) {
  const row = $("#annotator").content.firstElementChild.cloneNode(true);
  setText($(".name", row), annotatorNames[index]);
  $(".vote-count", row).textContent = formatNumber(voteCount);
  $(".accuracy", row).prepend(`${(100 * accuracy).toFixed(1)}%`);
  $(".bar", row).style.setProperty("--fraction", accuracy);
  const link = $("a", row);
  link.textContent = formatNumber(disputedCount);
  link.onclick = () => showDisputedVotes(index);
  if (!disputedCount) link.removeAttribute("href");
  $(".confusions", row).append(...confusions.map(([actual, label, count]) => {
    const confusion = createElement("li");
    const [from, to] = [actual, label].map((each) => createElement("bdi", { textContent: classNames[each] }));
    confusion.append(from, " → ", to, createElement("span", { textContent: ` ${formatNumber(count)}` }));
    return confusion;
  }));
  return row;
}

function renderAnnotators() {
  const query = annotatorFilters.search.value.trim().toLowerCase();
  const getKey = ANNOTATOR_SORT_KEYS[annotatorFilters.order.value];
  const isExact = ({ index }) => annotatorNames[index].toLowerCase() === query;
  const matches = annotators
    .filter(({ index }) => annotatorNames[index].toLowerCase().includes(query))
    .sort((a, b) => isExact(b) - isExact(a) || getKey(a) - getKey(b));
  const shown = matches.slice(0, annotatorLimit);
  $("#annotators tbody").replaceChildren(...shown.map(createAnnotatorRow));
  $("#annotator-range").textContent = matches.length
    ? `${formatNumber(shown.length)} of ${formatNumber(matches.length)}`
    : "No annotator has that name.";
  $("#more-annotators").hidden = shown.length === matches.length;
}

$("#annotator-filters").addEventListener("submit", (event) => event.preventDefault());
$("#annotator-filters").addEventListener("input", () => {
  annotatorLimit = ANNOTATOR_BATCH_SIZE;
  renderAnnotators();
});
$("#more-annotators").addEventListener("click", () => {
  annotatorLimit *= 4;
  renderAnnotators();
});
renderAnnotators();
