// Small helpers for the document.

export const byId = (id) => document.getElementById(id);
export const readJson = (id) => JSON.parse(byId(id).textContent);
export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const number = (count) => count.toLocaleString("en");
export const counted = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;

// The second half of a double click would land on whatever the first brought up.
export function onClick(target, act) {
  target.addEventListener("click", (event) => event.detail > 1 || act(event));
}
