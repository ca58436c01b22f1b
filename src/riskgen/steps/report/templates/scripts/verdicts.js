// The reader's verdicts. Each new one has a key of its own in the browser's storage, so that
// tabs add to each other. Identical pictures share a verdict, as they do in the study.
import { readJson } from "dom";

const { report, written, applied } = readJson("review");
const PREFIX = `riskgen/${report}/`;
const NONE = { verdict: "", label: "" };
const edits = new Map();
const listeners = [];
export let isRemembered = true;

const keyOf = (image) => `${image.set.kind}/${image.sha256}`;
const agree = (first, second) => first.verdict === second.verdict && first.label === second.label;
const announce = () => listeners.forEach((listener) => listener());

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    isRemembered = false; // blocked or full: the edits last as long as this tab
  }
}

function store(key, edit) {
  edits.set(key, edit);
  withStorage((storage) => storage.setItem(PREFIX + key, JSON.stringify(edit)));
}

function load() {
  withStorage((storage) => {
    for (const name of Object.keys(storage).filter((each) => each.startsWith(PREFIX))) {
      edits.set(name.slice(PREFIX.length), JSON.parse(storage.getItem(name)));
    }
  });
}

// An edit that a run has taken in is over for that run's report and later ones, where the
// study's file decides. An older report that is still open needs it.
const liveEdit = (key) => (edits.get(key)?.appliedAt <= written ? undefined : edits.get(key));

function standing(key) {
  const found = liveEdit(key) ?? applied[key];
  return found?.verdict ? found : undefined;
}

// Those that this report's figures do not count.
const newKeys = () => [...edits.keys()].filter((key) => liveEdit(key) && !agree(edits.get(key), applied[key] ?? NONE));

export const verdictOf = (image) => (image.set.kind ? standing(keyOf(image)) : undefined);

export function setVerdict(image, { verdict, label } = NONE) {
  const key = keyOf(image);
  const edit = { verdict, label, file: image.name };
  if (agree(edit, standing(key) ?? NONE)) return;
  // What the reader's file says: the study's own verdict, until another is saved.
  store(key, { ...edit, inFile: liveEdit(key)?.inFile ?? applied[key] ?? NONE });
  announce();
}

export function progress() {
  const unsaved = [...edits.keys()].map(liveEdit).filter((edit) => edit && !agree(edit, edit.inFile));
  return { uncounted: newKeys().length, unsaved: unsaved.length };
}

export function allVerdicts() {
  load(); // news of another tab may still be on its way
  const keys = new Set([...Object.keys(applied), ...edits.keys()]);
  return [...keys].filter(standing).map((key) => {
    const [kind, sha256] = key.split("/");
    return { ...standing(key), kind, sha256 };
  });
}

export function markSaved() {
  for (const [key, edit] of edits) {
    if (liveEdit(key)) store(key, { ...edit, inFile: { verdict: edit.verdict, label: edit.label } });
  }
  announce();
}

export const onChange = (listener) => listeners.push(listener);

load();
for (const [key, edit] of edits) {
  const isTakenIn = liveEdit(key) && agree(edit, edit.inFile) && agree(edit, applied[key] ?? NONE);
  if (isTakenIn) store(key, { ...edit, appliedAt: written });
}
addEventListener("storage", ({ key, newValue }) => {
  if (!key?.startsWith(PREFIX) || !newValue) return;
  edits.set(key.slice(PREFIX.length), JSON.parse(newValue));
  announce();
});
