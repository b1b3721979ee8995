// Draws the lines of the page on show, each with its source and translation to correct.

import { currentPage, hasText, isWaiting, linesOf, needsChecking, ownLinesOf } from "./chapter.js";
import { setSource, setTranslation } from "./chapter.js";
import { command, keysOf } from "./controls.js";
import { $, drawList, put } from "./dom.js";
import { offerTerm } from "./glossary.js";
import { redoLine } from "./running.js";
import { currentPreview } from "./sheet-view.js";
import { changed, draw, onDraw, state } from "./state.js";

const STATUSES = {
  ok: "",
  edited: "Yours",
  skipped: "Nothing to translate",
  redo: "Waiting",
  unclear: "The source was hard to read",
  empty: "The model gave no answer",
  refused: "The model did not translate it",
  echo: "Still in the source language",
  language: "In the wrong language",
  repeated: "It repeats another line",
  truncated: "It ran on, and was cut",
  length: "Much too long or too short",
  markup: "A tag or placeholder changed",
  glossary: "A glossary term is missing",
};

const drawersOfButtons = new WeakMap(); // by row

export const setUpLines = () => onDraw(drawLines);

export function focusLine(index) {
  state.line = index;
  draw();
  const field = $("lines").children[index].querySelector(".translation");
  field.focus();
  if (field.value === linesOf(currentPage())[index].source) field.select(); // untranslated, so typing replaces it
}

function drawLines() {
  if (state.form.tab !== "translate") return;
  const page = currentPage();
  const problems = new Map(currentPreview()?.problems.map(({ index, message }) => [index, message]));
  drawList($("lines"), linesOf(page), createRow, (row, line, index) => drawRow(row, line, index, problems.get(index)));
  put($("no-lines"), "textContent", page && !linesOf(page).length ? whyNoLines(page) : "");
}

function whyNoLines(page) {
  if (hasText(page)) return "There is no text on this page.";
  return page.picture ? "Its text is read when you translate it, unless you drop its OCR file." : "Drop its image.";
}

function createRow(index) {
  const row = $("line").content.firstElementChild.cloneNode(true);
  const part = (name) => row.querySelector(`.${name}`);
  const shown = () => linesOf(currentPage())[index];
  const own = () => ownLinesOf(currentPage())[index];
  const edit = (change) => () => {
    change(own());
    changed("chapter");
  };
  part("number").textContent = index + 1;
  part("source").ariaLabel = `Source of line ${index + 1}`;
  part("translation").ariaLabel = `Translation of line ${index + 1}`;
  part("source").oninput = edit((line) => setSource(line, part("source").value));
  part("translation").oninput = edit((line) => setTranslation(line, part("translation").value));
  const accept = edit((line) => setTranslation(line, line.translation));
  drawersOfButtons.set(row, [
    command(part("redo"), () => redoLine(currentPage(), own()), () => !state.run && state.connection.isOpen),
    command(part("accept"), accept, () => needsChecking(shown())),
    command(part("original"), edit((line) => setTranslation(line, line.source))),
    command(part("term"), () => offerTerm(selectedIn(part("source")), selectedIn(part("translation")))),
  ]);
  row.addEventListener("focusin", () => {
    state.line = index;
    changed();
  });
  row.onkeydown = (event) => {
    if (keysOf(event) !== "Control+Enter" || event.isComposing) return;
    event.preventDefault();
    part("redo").onclick();
  };
  return row;
}

const selectedIn = ({ value, selectionStart, selectionEnd }) => value.slice(selectionStart, selectionEnd).trim();

function drawRow(row, line, index, letteringProblem) {
  const [status, source, translation] = [".status", ".source", ".translation"].map((name) => row.querySelector(name));
  const held = state.run?.page === currentPage() && state.run.held?.index === index ? state.run.held.text : "";
  const meaning = Object.hasOwn(STATUSES, line.status) ? STATUSES[line.status] : line.status;
  put(source, "value", line.source);
  put(translation, "value", line.translation);
  put(translation, "placeholder", held || "Translation");
  put(status, "textContent", [held ? "Translating…" : meaning, letteringProblem].filter(Boolean).join(" · "));
  put(row, "ariaCurrent", String(index === state.line));
  row.classList.toggle("flagged", needsChecking(line) || Boolean(letteringProblem));
  row.classList.toggle("waiting", isWaiting(line));
  drawersOfButtons.get(row).forEach((drawButton) => drawButton());
}
