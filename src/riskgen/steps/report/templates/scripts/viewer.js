// One image, large, with all that is known of it.
import { closeImage, moveToImage } from "address";
import { byId, element, number, onClick } from "dom";
import { sameImages, select } from "filters";
import { galleryImages } from "gallery";
import { showPanels } from "panels";

const dialog = byId("viewer");
const listeners = [];
let list; // the images that the arrows go through, and the filters that gave them
export let image;

function showFacts() {
  const { names } = image.set;
  const facts = [
    ["Label", names[image.label] ?? "none"],
    ["Label before your review", image.given === image.label ? "" : names[image.given]],
    ...image.facts,
    ["File", image.name],
    ["Made from", image.source_name],
  ];
  const rows = facts.filter(([, text]) => text).map(([heading, text]) => {
    const row = element("div", { className: text.length > 20 ? "wide" : "" });
    row.append(element("dt", { textContent: heading }), element("dd", { textContent: text }));
    return row;
  });
  byId("facts").replaceChildren(...rows);
}

export function showViewer({ filters }) {
  const wanted = filters.image && select({ set: filters.set }).set.images[filters.image];
  if (!wanted) {
    image = list = undefined;
    dialog.close();
    return;
  }
  if (!list || !sameImages(list.filters, filters)) {
    const images = galleryImages() ?? select(filters).images;
    // After a reload, an image that was just reviewed no longer passes "not reviewed yet".
    list = { filters, images: images.includes(wanted) ? images : [wanted, ...images] };
  }
  image = wanted;
  const place = list.images.indexOf(image);
  byId("place").textContent = `${number(place + 1)} of ${number(list.images.length)}`;
  byId("previous").disabled = place <= 0;
  byId("next").disabled = place === list.images.length - 1;
  showPanels(image);
  showFacts();
  if (!dialog.open) dialog.showModal();
  dialog.querySelector(".body").focus(); // a button that has just been disabled would swallow keys
  listeners.forEach((listener) => listener());
}

// False at the end of the list.
export function step(by) {
  const neighbour = list.images[list.images.indexOf(image) + by];
  if (neighbour) moveToImage(neighbour);
  return Boolean(neighbour);
}

export const onImage = (listener) => listeners.push(listener);

byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
onClick(byId("close"), closeImage);
onClick(dialog, ({ target }) => target === dialog && closeImage());
// The address closes the viewer, unless the browser insists.
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  closeImage();
});
dialog.addEventListener("close", () => image && !dialog.open && closeImage());
dialog.addEventListener("keydown", ({ key, target, altKey, metaKey }) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (by && !altKey && !metaKey && !target.matches("input")) step(by);
});
