"use strict";
const PAGE = 36;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("gallery-data").textContent);
const filters = byId("filters").elements;

// The sets take turns, so that the first page shows each of them.
const images = data.sets
  .flatMap((set, number) =>
    set.sample_id.map((id, at) => ({
      set, number, id, at,
      file: `${set.folder}/${set.file[at]}`,
      hash: set.sha256[at],
      label: set.label[at],
      prediction: set.prediction[at],
      judge: set.judge[at],
      copyOf: set.copy_of[at],
      alreadyWrong: set.already_wrong[at],
      staysWrong: set.stays_wrong[at],
    })),
  )
  .sort((a, b) => a.at - b.at);

// Verdicts that the study has not read yet. They outlive a reload, where the browser allows it.
const STORE = `riskgen verdicts: ${data.study}`;
let edits = {};
let unsaved = false;
try {
  edits = JSON.parse(localStorage.getItem(STORE)) ?? {};
} catch {}
for (const hash in edits) if (edits[hash] === (data.verdicts[hash] ?? "")) delete edits[hash];
storeEdits();

function storeEdits() {
  try {
    localStorage.setItem(STORE, JSON.stringify(edits));
  } catch {}
}

const verdictOf = (hash) => edits[hash] ?? data.verdicts[hash] ?? "";
const allVerdicts = () => Object.entries({ ...data.verdicts, ...edits }).filter(([, v]) => v);

function stateOf(image) {
  if (image.prediction === image.label) return "correct";
  if (image.alreadyWrong) return "already";
  const verdict = verdictOf(image.hash);
  if (!verdict && image.judge === null) return "unjudged";
  return (verdict ? verdict === "accept" : image.judge === image.label) ? "verified" : "rejected";
}

function isWanted(image, set, category, state) {
  if (set === "" ? image.set.control && hasMethods : image.number !== Number(set)) return false;
  if (category && image.set.names[image.label] !== category) return false;
  if (state === "lasting") return image.staysWrong && stateOf(image) === "verified";
  if (state === "copy") return image.copyOf !== "";
  if (state === "reviewed") return verdictOf(image.hash) !== "";
  return !state || stateOf(image) === state;
}

function cardOf(image) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  const { names, pictures, title, method } = image.set;
  part("a").href = image.file;
  part("img").src = pictures[image.at] ?? part("a").href;
  part("img").alt = `${image.id}.png: keep this page beside the folder images/ to see it`;
  part(".label").textContent = names[image.label];
  part(".answer").textContent = image.prediction === image.label ? "" : `→ ${names[image.prediction]}`;
  part(".judged").textContent = image.judge === null ? "" : `judge: ${names[image.judge] ?? "no class"}`;
  part(".copy").textContent = image.copyOf && `near-copy of ${image.copyOf}`;
  part(".method").textContent = method;
  card.title = `${title}, ${image.id}`;
  const paint = () => {
    card.className = stateOf(image);
    for (const button of card.querySelectorAll("button")) {
      button.ariaPressed = button.value === verdictOf(image.hash);
    }
  };
  card.addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    edits[image.hash] = target.value === verdictOf(image.hash) ? "" : target.value;
    unsaved = true;
    storeEdits();
    paint();
    showVerdictCount();
  });
  paint();
  return card;
}

let wanted = [];

function showMore() {
  const shown = byId("cards").childElementCount;
  byId("cards").append(...wanted.slice(shown, shown + PAGE).map(cardOf));
  byId("more").hidden = shown + PAGE >= wanted.length;
}

function applyFilters() {
  const chosen = [filters.set.value, filters.category.value, filters.state.value];
  wanted = images.filter((image) => isWanted(image, ...chosen));
  const unlisted = data.total - images.length;
  byId("matches").textContent =
    `${wanted.length} of ${images.length} images.` +
    (unlisted ? ` ${unlisted} more are only in samples.csv.` : "");
  byId("cards").replaceChildren();
  showMore();
}

function showVerdictCount() {
  const count = allVerdicts().length;
  byId("saving").hidden = !count && !unsaved;
  byId("verdict-count").textContent = `${count} reviewed${unsaved ? ", not saved yet" : ""}`;
}

function saveVerdicts() {
  // An apostrophe keeps a spreadsheet from running a name as a formula.
  const cell = (text) => `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const byHash = new Map(images.map((image) => [image.hash, image]));
  const lines = allVerdicts().map(([hash, verdict]) => {
    const image = byHash.get(hash);
    const about = image ? [image.set.names[image.label], image.file] : ["", ""];
    return [hash, verdict, ...about.map(cell)].join(",");
  });
  const file = new Blob([["sha256,verdict,label_name,file", ...lines, ""].join("\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "verdicts.csv" }).click();
  unsaved = false;
  showVerdictCount();
}

const hasMethods = data.sets.some((set) => !set.control);
data.sets.forEach((set, number) => filters.set.add(new Option(set.title, number)));
const categories = new Set(images.map((image) => image.set.names[image.label]));
for (const name of [...categories].sort()) filters.category.add(new Option(name, name));
if (!images.some((image) => isWanted(image, "", "", "verified"))) filters.state.value = "";
byId("filters").addEventListener("change", applyFilters);
byId("more").addEventListener("click", showMore);
byId("save").addEventListener("click", saveVerdicts);
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
applyFilters();
showVerdictCount();
