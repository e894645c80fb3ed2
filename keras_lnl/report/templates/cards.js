// The card of one item: its image, its evidence and its decision.

const itemsByCard = new WeakMap();

/** The thumbnail, or else the original file. `preferOriginal` swaps that in once it has loaded. */
function createImage(item, { preferOriginal = false } = {}) {
  const placeholder = createElement("span", { className: "placeholder", textContent: "No preview" });
  const thumbnail = thumbnails[item.row];
  const { original } = item;
  if (!thumbnail && !original) return placeholder;
  const image = createElement("img", { alt: "", src: thumbnail ?? original });
  image.classList.toggle("thumbnail", Boolean(thumbnail));
  image.onerror = () => image.replaceWith(placeholder);
  if (thumbnail && original && preferOriginal) {
    const replacement = createElement("img", { alt: "", src: original });
    replacement.onload = () => image.replaceWith(replacement);
  }
  return image;
}

/** Whether the audit proposes anything. For a copy in conflict, that can be its given label. */
const hasSuggestion = (item) => item.suggested !== item.given || isInSection(item, "conflicting_copies");

function supportsAction(item, action) {
  if (action === "accept") return hasSuggestion(item);
  if (action === "keep") return item.given !== UNLABELLED;
  return action === "withdraw" || !item.trainingCopy;
}

const SPLIT_NAMES = { val: "validation", test: "test" };

/** Shows a leak's held-out image beside its training copy. */
function fillLeakCard(card, { heldOutImage, trainingCopy }, imageOptions) {
  const pair = $("#leak-labels").content.firstElementChild.cloneNode(true);
  for (const [index, image] of [heldOutImage, trainingCopy].entries()) {
    $(".enlarge", card).append(createImage(image, imageOptions));
    setText($("bdi", pair.children[index]), image.id);
    setText($("dt", pair.children[index]), SPLIT_NAMES[image.split] ?? "training");
    setText($("dd", pair.children[index]), task.formatLabel(image.given));
  }
  $(".details", card).replaceChildren(pair);
  // Each button lies below one image, where "Keep" would seem to mean that image.
  $("[value=accept]", card).textContent = "Same image";
  $("[value=keep]", card).textContent = "Different images";
  card.classList.add("leak");
}

function fillImageCard(card, item, imageOptions) {
  $(".enlarge", card).append(createImage(item, imageOptions));
  setText($(".id bdi", card), item.id);
  const disputedLabel = getDisputedLabel(item);
  const badges = [
    SPLIT_NAMES[item.split],
    item.qualityIssue,
    item.copies && `group ${item.group}: ${formatNumber(item.copies.length)} copies`,
    disputedLabel !== undefined && `voted ${task.formatLabel(disputedLabel)}`,
  ];
  $(".badges", card).append(...badges.filter(Boolean).map((textContent) => createElement("span", { textContent })));
}

function createCard(item, imageOptions) {
  const card = $("#card").content.firstElementChild.cloneNode(true);
  itemsByCard.set(card, item);
  (item.trainingCopy ? fillLeakCard : fillImageCard)(card, item, imageOptions);
  for (const button of $(".actions", card).children) button.disabled = !supportsAction(item, button.value);
  renderDecision(card);
  return card;
}

function getDecisionState(item) {
  const decision = decisions.get(item.row);
  if (decision === undefined) return "open";
  if (decision === NO_CLASS) return item.trainingCopy ? "accept" : "exclude";
  if (decision === item.suggested && hasSuggestion(item)) return "accept";
  return decision === item.given ? "keep" : "change";
}

function describeDecision(item) {
  const decision = decisions.get(item.row);
  if (decision === undefined) return "";
  if (item.trainingCopy) return decision === NO_CLASS ? "a leak: remove the training copy" : "not a leak: keep both";
  return decision === NO_CLASS ? "excluded" : task.formatLabel(decision);
}

function renderDecision(card) {
  const item = itemsByCard.get(card);
  const state = (card.dataset.state = getDecisionState(item));
  setText($(".outcome", card), describeDecision(item));
  if (!item.trainingCopy) task.renderLabel(card, item);
  for (const button of $(".actions", card).children) {
    button.setAttribute("aria-pressed", button.value === state);
  }
}

decisions.addEventListener("change", () => document.querySelectorAll(".card").forEach(renderDecision));
