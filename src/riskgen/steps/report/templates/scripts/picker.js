// Chooses a class: by its digit where there are few, else by typing part of its name.
import { byId, element, onClick } from "dom";

const DIGITS = [..."1234567890"];
const form = byId("picker");
const input = form.querySelector("input");
let set, choose;

const hasDigits = () => set.choices.length <= DIGITS.length;
export const classOfKey = (own, key) => (own.choices.length <= DIGITS.length ? own.choices[DIGITS.indexOf(key)] : undefined);

function matches() {
  const typed = input.value.trim().toLowerCase();
  const name = (label) => set.names[label].toLowerCase();
  const nearness = (label) => (name(label) === typed ? 0 : name(label).startsWith(typed) ? 1 : 2);
  const found = set.choices.filter((label) => name(label).includes(typed));
  return found.sort((first, second) => nearness(first) - nearness(second)).slice(0, DIGITS.length);
}

function showMatches() {
  const buttons = matches().map((label) => {
    const button = element("button", { type: "button", textContent: `${set.names[label]} ` });
    if (hasDigits()) button.append(element("kbd", { textContent: DIGITS[set.choices.indexOf(label)] }));
    onClick(button, () => choose(label));
    return button;
  });
  form.querySelector(".actions").replaceChildren(...buttons);
}

export function openPicker(own, chosen) {
  [set, choose] = [own, chosen];
  input.value = "";
  input.hidden = hasDigits();
  form.hidden = false;
  showMatches();
  input.focus();
}

export function closePicker() {
  const wasOpen = !form.hidden;
  form.hidden = true;
  return wasOpen;
}

input.addEventListener("input", showMatches);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (input.value.trim() && matches().length) choose(matches()[0]);
});
