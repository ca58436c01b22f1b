// An image as a small card that opens the viewer.
import { showPicture } from "catalogue";
import { fromTemplate, onClick } from "dom";
import { onChange, verdictOf } from "verdicts";

const imageOf = new WeakMap();

export const shortName = (image) => image.name.split("/").pop();

export function verdictText(image) {
  const { verdict, label } = verdictOf(image) ?? {};
  return { accept: "accepted", reject: "rejected", relabel: `now ${label}` }[verdict] ?? "";
}

function showVerdict(card) {
  card.querySelector(".verdict").textContent = verdictText(imageOf.get(card));
}

export function cardOf(image, open) {
  const card = fromTemplate("card");
  const { names } = image.set;
  const texts = {
    label: names[image.label] ?? "no label",
    answer: image.answer === image.label ? "" : `→ ${names[image.answer]}`,
    aside: image.note,
    name: image.set.kind === "made" ? "" : shortName(image),
  };
  for (const [part, text] of Object.entries(texts)) card.querySelector(`.${part}`).textContent = text;
  card.title = image.name;
  showPicture(card.querySelector("img"), image.picture);
  imageOf.set(card, image);
  showVerdict(card);
  onClick(card, () => open(image));
  return card;
}

onChange(() => document.querySelectorAll(".card").forEach(showVerdict));
