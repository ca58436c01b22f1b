// Which images an address asks for. page/image_sets.py counts its figures by the same rules.
import { chosenModel } from "address";
import { sets } from "catalogue";
import { verdictOf } from "verdicts";

const TESTS = {
  label: (image, value) => image.label === Number(value),
  answer: (image, value) => image.answer === Number(value),
  condition: (image, value) => image.condition === value,
  severity: (image, value) => image.severity <= Number(value),
  name: (image, value) => image.name.toLowerCase().includes(value.toLowerCase()),
  review(image, value) {
    const verdict = verdictOf(image)?.verdict;
    return verdict ? value === "done" || value === verdict : value === "open";
  },
};

export const FILTERS = Object.keys(TESTS);

// An unknown set or view, as in a link from an earlier report, gives way to the first.
export function select(filters) {
  const set =
    sets.find(({ id }) => id === filters.set) ?? sets.find(({ model }) => model === chosenModel()) ?? sets[0];
  const view = set.views.find(({ id }) => id === filters.view) ?? set.views[0];
  const inView = view.rows.map((at) => set.images[at]);
  const used = FILTERS.filter((name) => filters[name]);
  const images = inView.filter((image) => used.every((name) => TESTS[name](image, filters[name])));
  return { set, view, inView, images };
}

export const sameImages = (first, second) =>
  ["set", "view", ...FILTERS].every((name) => first[name] === second[name]);
