// The images that a figure or the filters ask for, a page at a time.
import { openImage } from "address";
import { cardOf } from "cards";
import { byId, counted, number, onClick } from "dom";
import { showFilters } from "filter_form";
import { sameImages, select } from "filters";
import { onChange, verdictOf } from "verdicts";

const PAGE = 48;
// The list stays as it is during a review, or the cards would move under the reader's hand.
let shown;

const open = (image) => openImage(shown.filters, image);

function showMore() {
  const count = byId("cards").childElementCount;
  byId("cards").append(...shown.images.slice(count, count + PAGE).map((image) => cardOf(image, open)));
  byId("more").hidden = count + PAGE >= shown.images.length;
}

function showCount() {
  if (!shown) return;
  const { set, view, images, filters } = shown;
  const total = view.rows.length < view.total ? Number(filters.of ?? NaN) : images.length;
  const table = set.kind === "real" ? "real_images.csv lists all." : set.kind ? "samples.csv lists all." : "";
  let text = `${counted(images.length, "image")}.`;
  if (total > images.length) text = `The page holds ${number(images.length)} of these ${number(total)} images. ${table}`;
  else if (Number.isNaN(total)) {
    text += ` The page holds ${number(view.rows.length)} of the ${number(view.total)} that were filtered. ${table}`;
  }
  const reviewed = images.filter(verdictOf).length;
  byId("matches").textContent = reviewed ? `${text} ${number(reviewed)} reviewed.` : text;
  byId("start").hidden = !set.kind || reviewed === images.length;
}

export function showGallery({ inGallery, filters }) {
  const wasHidden = byId("gallery").hidden;
  byId("gallery").hidden = !inGallery;
  if (!inGallery) shown = undefined;
  if (!inGallery || (shown && sameImages(shown.filters, filters))) return;
  shown = { ...select(filters), filters };
  byId("gallery-title").textContent = shown.view.title;
  byId("about").textContent = shown.view.about;
  showFilters(filters, shown);
  showCount();
  byId("cards").replaceChildren();
  showMore();
  if (wasHidden) byId("gallery-title").focus();
}

export const galleryImages = () => shown?.images;

byId("more").addEventListener("click", showMore);
onClick(byId("start"), () => open(shown.images.find((image) => !verdictOf(image))));
onChange(showCount);
