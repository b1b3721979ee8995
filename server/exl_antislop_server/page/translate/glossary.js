// The glossary's dialog. Its terms go with every request, and its files are read by the server.

import { upload } from "../core/connection.js";
import { command } from "../core/controls.js";
import { $, counted, download, drawList, onFiles, put } from "../core/dom.js";
import { changed, onDraw, state } from "../core/state.js";
import { lacksATerm, languages, linesOf, pages } from "./chapter.js";
import { Step } from "./history.js";
import { redoLines } from "./running.js";

const FIELDS = ["source", "target", "note"];

export function setUpGlossary() {
  command("open-glossary", () => offerTerm("", ""));
  command("import-glossary", () => $("glossary-file").click());
  command("export-glossary", exportTerms, () => state.glossary.terms.length > 0);
  command("apply-glossary", redoOutdated, () => !state.run && state.connection.isOpen);
  onFiles($("glossary-file"), importTerms);
  $("term-form").onsubmit = (event) => {
    event.preventDefault();
    addTerms([Object.fromEntries(FIELDS.map((name) => [name, $(`term-${name}`).value.trim()]))]);
    $("term-form").reset();
    $("term-source").focus();
  };
  onDraw(drawGlossary);
}

/** Open the dialog with a new term begun. */
export function offerTerm(source, target) {
  $("term-source").value = source;
  $("term-target").value = target;
  $("glossary").showModal();
  $(source ? "term-target" : "term-source").focus();
  changed();
}

/** A term replaces any with the same source. */
function addTerms(terms, problems = []) {
  const sources = new Set(terms.map(({ source }) => source));
  state.glossaryProblem = problems.join("\n");
  new Step("adding terms").change(state.glossary, { terms: [...terms, ...state.glossary.terms.filter(({ source }) => !sources.has(source))] });
}

async function importTerms(files) {
  try {
    const { terms, warnings } = await (await upload("glossary", languages(), files)).json();
    addTerms(terms, warnings);
  } catch (error) {
    addTerms([], [error.message]);
  }
}

const exportTerms = () => download("glossary.json", `${JSON.stringify(state.glossary.terms, null, 2)}\n`);

const outdatedLines = () => pages().flatMap(linesOf).filter(lacksATerm);

function redoOutdated() {
  $("glossary").close();
  return redoLines(outdatedLines());
}

function drawGlossary() {
  const { terms } = state.glossary;
  put($("term-count"), "textContent", terms.length ? String(terms.length) : "");
  if (!$("glossary").open) return;
  drawList($("terms"), terms, createRow, (row, term) => {
    FIELDS.forEach((name, column) => put(row.cells[column], "textContent", term[name]));
    put(row.querySelector("button"), "ariaLabel", `Remove ${term.source}`);
  });
  const outdated = outdatedLines().length;
  put($("apply-glossary"), "hidden", !outdated);
  put($("apply-glossary"), "textContent", `Redo ${counted(outdated, "line")} with these terms`);
  put($("glossary-problem"), "textContent", state.glossaryProblem);
}

function createRow(index) {
  const row = $("term").content.firstElementChild.cloneNode(true);
  command(row.querySelector("button"), () => new Step("removing a term").change(state.glossary, { terms: state.glossary.terms.toSpliced(index, 1) }));
  return row;
}
