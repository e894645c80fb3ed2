// DOM helpers for the other scripts.

const $ = (selector, parent = document) => parent.querySelector(selector);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
const formatNumber = (value) => value.toLocaleString("en");
const formatImageCount = (count) => `${formatNumber(count)} ${count === 1 ? "image" : "images"}`;

function formatProbability(probability) {
  if (probability < 0.01) return "<1%";
  return probability > 0.99 ? ">99%" : `${Math.round(100 * probability)}%`;
}

/** Sets the tooltip too, because long text is truncated. */
const setText = (element, text) => Object.assign(element, { textContent: text, title: text });

function showStatus(message) {
  for (const element of document.querySelectorAll(".status")) {
    element.textContent = message;
    element.animate({ opacity: [1, 1, 0], offset: [0, 0.9, 1] }, 5000);
  }
}

function showWarning(message) {
  Object.assign($("#warning"), { textContent: message, hidden: false });
}

// The first click of a double click can open a dialog or move a button, so that the second would
// activate another control.
let previousControl = null;
addEventListener("click", (event) => {
  if (event.pointerType === "") return; // Activation by keyboard.
  const dialog = event.target.closest("dialog");
  const control = event.target.closest("button, label") ?? event.target;
  if (event.detail > 1 && control !== previousControl) {
    event.preventDefault();
    event.stopPropagation();
    if (dialog) $("[autofocus]", dialog).focus();
    return;
  }
  previousControl = control;
  if (event.target === dialog) dialog.requestClose(); // The backdrop.
}, { capture: true });
