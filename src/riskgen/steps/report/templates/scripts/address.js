// What the page shows lives in its address, so that it survives Back and a reload.

const GALLERY = "#images";
const listeners = [];
let isGoingBack = false; // that takes a moment, and a second call would go too far

export function parse(hash) {
  const [place, query] = hash.split("?");
  return { inGallery: place === GALLERY, place, filters: Object.fromEntries(new URLSearchParams(query)) };
}

export const current = () => parse(location.hash);
export const chosenModel = () => new URLSearchParams(location.search).get("model");

function hashOf(place, filters) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value !== ""));
  return `${place || "#"}${query.size ? "?" : ""}${query}`;
}

function visit(address, replace, state = null) {
  history[replace ? "replaceState" : "pushState"](state, "", address);
  announce();
}

export const showGallery = (filters, replace) => visit(hashOf(GALLERY, filters), replace);
export const chooseModel = (model) => visit(`?${new URLSearchParams({ model })}${location.hash}`, true);

// The viewer lies over the gallery or the report, and Back closes it.
export function openImage(filters, image) {
  visit(hashOf(current().inGallery ? GALLERY : "#view", { ...filters, image: image.at }), false, "opened");
}

export function moveToImage(image) {
  const { place, filters } = current();
  visit(hashOf(place, { ...filters, image: image.at }), true, history.state);
}

export function closeImage() {
  const { inGallery, filters } = current();
  if (history.state !== "opened") visit(inGallery ? hashOf(GALLERY, { ...filters, image: "" }) : "#view", true);
  else if (!isGoingBack) {
    isGoingBack = true;
    history.back();
  }
}

export const onChange = (listener) => listeners.push(listener);

export function announce() {
  for (const listener of listeners) listener(current());
}

addEventListener("popstate", () => {
  isGoingBack = false;
  announce();
});
