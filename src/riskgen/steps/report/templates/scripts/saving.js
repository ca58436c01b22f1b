// The bar that says whether the verdicts are saved, and the file that it saves.
import { byId, counted, element, onClick } from "dom";
import * as verdicts from "verdicts";

const COLUMNS = ["sha256", "verdict", "kind", "label", "file"];
// An apostrophe keeps a spreadsheet from running a name as a formula.
const cell = (text) => `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;

function save() {
  const rows = verdicts.allVerdicts().map((each) => COLUMNS.map((name) => cell(each[name])));
  // The mark at the start tells a spreadsheet that the names are UTF-8.
  const text = `\ufeff${[COLUMNS, ...rows].join("\n")}\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: "verdicts.csv" }).click();
  verdicts.markSaved();
}

function show() {
  const { uncounted, unsaved } = verdicts.progress();
  byId("saving").hidden = !uncounted && !unsaved;
  byId("saving").classList.toggle("unsaved", unsaved > 0);
  byId("verdict-count").textContent = unsaved
    ? `${counted(unsaved, "verdict")} not saved yet.`
    : `${counted(uncounted, "new verdict")} saved.`;
  byId("verdict-advice").textContent = unsaved
    ? `The figures follow only after a new run.${verdicts.isRemembered ? "" : " This browser forgets verdicts when the tab closes."}`
    : "The figures follow after a new run: put the file beside your study, with “verdicts: verdicts.csv” in it.";
}

onClick(byId("save"), save);
verdicts.onChange(show);
addEventListener("beforeunload", (event) => {
  if (!verdicts.isRemembered && verdicts.progress().unsaved) event.preventDefault();
});
show();
