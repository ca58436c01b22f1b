// The gallery's filters: shows the address's, and puts changes into the address.
import { showGallery } from "address";
import { sets } from "catalogue";
import { byId, number } from "dom";

const form = byId("filters");
const fields = form.elements;

function fill(field, options, value) {
  field.replaceChildren(...options.map(([text, own]) => new Option(text, own)));
  field.value = value;
}

export function showFilters(filters, { set, view, inView }) {
  fill(fields.set, sets.map(({ title, id }) => [title, id]), set.id);
  fill(fields.view, set.views.map(({ title, total, id }) => [`${title} (${number(total)})`, id]), view.id);
  const className = (value) => set.names[value] ?? "no label";
  const wording = { label: className, answer: className, condition: String, severity: String };
  for (const [name, textOf] of Object.entries(wording)) {
    const chosen = filters[name] ?? "";
    const values = new Set([...inView.map((image) => String(image[name] ?? "")), chosen]);
    values.delete("");
    const options = [...values].map((value) => [textOf(value), value]);
    options.sort(([first], [second]) => first.localeCompare(second, undefined, { numeric: true }));
    fill(fields[name], [["any", ""], ...options], chosen);
    fields[name].parentElement.hidden = !values.size;
  }
  fields.review.value = filters.review ?? "";
  fields.review.parentElement.hidden = !set.kind;
  fields.name.value = filters.name ?? "";
}

form.addEventListener("input", ({ target }) => {
  const filters = target === fields.set ? { set: target.value } : Object.fromEntries(new FormData(form));
  // Typing leaves one step in the history, not one a letter.
  showGallery(filters, target === fields.name && target.value.length !== 1);
});
form.addEventListener("submit", (event) => event.preventDefault());
