// The dialog that shows one card enlarged, with the thumbnails of its copies.

const MAX_VIEWER_COPIES = 12;
const viewer = $("#viewer");
const viewerCards = $("ul", viewer);

function showViewer(item) {
  const card = createCard(item, { preferOriginal: true });
  card.autofocus = true;
  viewerCards.replaceChildren(card);
  const copies = (item.copies ?? []).filter((row) => row !== item.row && row in thumbnails);
  $(".copies", viewer).replaceChildren(
    ...copies.slice(0, MAX_VIEWER_COPIES).map((row) => Object.assign(createImage({ row }), { alt: "A copy" })),
  );
  if (!viewer.open) viewer.showModal();
  card.focus();
}

$("#close-viewer").addEventListener("click", () => viewer.requestClose());
