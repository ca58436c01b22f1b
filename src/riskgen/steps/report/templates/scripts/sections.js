// The report itself: which model it shows, which class a table shows, and where the reader is.
import { chooseModel, chosenModel } from "address";
import { byId } from "dom";

const all = (selector) => [...document.querySelectorAll(selector)];
const models = all("#model option").map((option) => option.value);

export function showModel() {
  const model = models.includes(chosenModel()) ? chosenModel() : models[0];
  byId("model").value = model;
  for (const block of all("[data-model]")) block.hidden = block.dataset.model !== model;
  for (const button of all("[data-choose]")) button.ariaPressed = button.dataset.choose === model;
}

export function showPlace() {
  const reached = all("section").filter((each) => each.getBoundingClientRect().top < innerHeight / 3);
  const id = byId("gallery").hidden ? reached.at(-1)?.id : "images";
  const link = document.querySelector(`nav a[href="#${id}"]`);
  if (!link || link.ariaCurrent) return;
  for (const each of all("nav a")) each.ariaCurrent = each === link ? "true" : null;
  // On a phone the bar is wider than the screen.
  link.parentElement.scrollLeft = link.offsetLeft - link.parentElement.clientWidth / 3;
}

byId("model").addEventListener("change", ({ target }) => chooseModel(target.value));
for (const button of all("[data-choose]")) {
  button.addEventListener("click", () => chooseModel(button.dataset.choose));
}
for (const block of all(".switched")) {
  const choice = block.querySelector("select");
  const show = () => block.querySelectorAll("table").forEach((table, at) => (table.hidden = at !== choice.selectedIndex));
  choice.addEventListener("change", show);
  addEventListener("pageshow", show); // a browser may restore the choice after a reload
}
addEventListener("scroll", showPlace, { passive: true });
