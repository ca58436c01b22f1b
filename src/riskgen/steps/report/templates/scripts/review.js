// The viewer's buttons and keys. A verdict is set, never toggled, and the next image comes up.
import { moveToImage } from "address";
import { shortName, verdictText } from "cards";
import { byId, onClick } from "dom";
import { classOfKey, closePicker, openPicker } from "picker";
import { onChange, setVerdict, verdictOf } from "verdicts";
import { image, onImage, step } from "viewer";

const KEYS = { a: "accept", s: "suggested", l: "relabel", r: "reject", c: "clear", u: "undo" };
const done = []; // each image that was decided since the viewer opened, and its verdict before

function decide(verdict) {
  const decided = image;
  done.push([decided, verdictOf(decided)]);
  setVerdict(decided, verdict);
  const end = verdict && !step(1) ? "That was the last. " : "";
  byId("last").textContent = `${end}${shortName(decided)}: ${verdictText(decided) || "cleared"}`;
  closePicker();
  show();
}

function give(label) {
  // For an image that came with no label, accepting takes the proposed one.
  const usual = image.given < 0 && image.label < 0 ? image.proposed : image.given;
  decide({ verdict: label === usual ? "accept" : "relabel", label: image.set.spellings[label] });
}

function undo() {
  const [decided, before] = done.pop();
  setVerdict(decided, before);
  moveToImage(decided);
  byId("last").textContent = "undone";
}

const ACTIONS = {
  accept: () => give(image.proposed),
  suggested: () => give(image.suggested),
  relabel: () => openPicker(image.set, give),
  reject: () => decide({ verdict: "reject", label: "" }),
  clear: () => decide(undefined),
  undo,
};

function show() {
  if (!image) return;
  const { set, proposed, suggested } = image;
  byId("reviewing").hidden = !set.kind;
  const verdict = verdictOf(image)?.verdict;
  const question = proposed >= 0 ? `Does this show “${set.names[proposed]}”?` : "What does this show?";
  const rejecting = set.kind === "real" ? "Rejecting leaves it out of the study." : "A rejected image is no failure.";
  byId("question").textContent = `${question} ${verdict ? `Your verdict: ${verdictText(image)}.` : rejecting}`;
  for (const name of ["accept", "relabel", "reject"]) byId(name).ariaPressed = name === verdict;
  byId("accept").disabled = proposed < 0;
  byId("suggested").hidden = suggested === proposed || !set.choices.includes(suggested);
  byId("suggested").firstElementChild.textContent = `No, it shows ${set.names[suggested]}`;
  byId("clear").hidden = !verdict;
  byId("undo").disabled = !done.length;
}

function onKey(event) {
  if (event.key === "Escape" && closePicker()) {
    event.preventDefault();
    return byId("viewer").querySelector(".body").focus();
  }
  const isTyped = event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey;
  // A key that is held down would decide images that nobody has seen.
  if (isTyped || event.repeat || !image?.set.kind) return;
  const name = KEYS[event.key.toLowerCase()];
  const label = classOfKey(image.set, event.key);
  if (name && !byId(name).hidden && !byId(name).disabled) ACTIONS[name]();
  else if (label !== undefined) give(label);
  else return;
  event.preventDefault();
}

for (const [name, act] of Object.entries(ACTIONS)) onClick(byId(name), act);
byId("viewer").addEventListener("keydown", onKey);
byId("viewer").addEventListener("close", () => {
  done.length = 0;
  byId("last").textContent = "";
});
onImage(() => {
  closePicker();
  show();
});
onChange(show);
