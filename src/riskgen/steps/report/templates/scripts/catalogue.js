// The images that the page holds, as page/catalogue.py packed them.
import { readJson } from "dom";

const FACT = "fact ";
const SHARP_BELOW = 65; // smoothing would hide the pixels of a tiny image
const { sets: packed, lists, pictures } = readJson("catalogue");

class ImageSet {
  #images;

  constructor(own) {
    Object.assign(this, own, {
      names: lists[own.names],
      spellings: lists[own.spellings],
      choices: lists[own.choices],
    });
  }

  // Unpacked on first use: a paper's study has hundreds of sets.
  get images() {
    return (this.#images ??= (this.columns.picture ?? []).map((_, at) => this.#image(at)));
  }

  #image(at) {
    const image = { set: this, at, facts: [] };
    for (const [name, column] of Object.entries(this.columns)) {
      const value = column.codes ? column.values[column.codes[at]] : column[at];
      if (!name.startsWith(FACT)) image[name] = value;
      else if (value) image.facts.push([name.slice(FACT.length), value]);
    }
    return image;
  }
}

export const sets = packed.map((own) => new ImageSet(own));

// A picture is decoded only when it is given to an element.
export function showPicture(img, picture) {
  img.onload = () => img.classList.toggle("pixels", img.naturalWidth < SHARP_BELOW);
  img.src = `data:image/webp;base64,${pictures[picture]}`;
}
