// Draws the lines of the page on show, each with its source and translation to correct.

import { asYours, currentPage, hasText, isWaiting, letteringProblem, linesOf } from "./chapter.js";
import { needsChecking, ownLinesOf, statusOf } from "./chapter.js";
import { command, keysOf } from "./controls.js";
import { $, drawList, put } from "./dom.js";
import { offerTerm } from "./glossary.js";
import { Step } from "./history.js";
import { redoLine } from "./running.js";
import { changed, draw, onDraw, state } from "./state.js";

const STATUSES = {
  ok: "",
  edited: "Yours",
  skipped: "Nothing to translate",
  waiting: "Waiting",
  outdated: "Yours, but for another source or language",
  artwork: "It may be artwork, so it is not lettered until you accept it",
  numbers: "A number is missing or changed",
  doubtful: "Its meaning is in doubt",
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

export function setUpLines() {
  $("sheet").addEventListener("choose", ({ detail }) => focusLine(detail));
  onDraw(drawLines);
}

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
  drawList($("lines"), linesOf(page), createRow, (row, line, index) => drawRow(row, line, index, letteringProblem(page, index)));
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
  const type = (changes) => () => {
    Object.assign(own(), changes()); // a field has the browser's own undo
    changed("chapter");
  };
  const takeAsYours = (name, field) => () => new Step(name).change(own(), asYours(own()[field]));
  part("number").textContent = index + 1;
  part("source").ariaLabel = `Source of line ${index + 1}`;
  part("translation").ariaLabel = `Translation of line ${index + 1}`;
  part("source").oninput = type(() => ({ source: part("source").value }));
  part("translation").oninput = type(() => asYours(part("translation").value));
  drawersOfButtons.set(row, [
    command(part("redo"), () => redoLine(currentPage(), own()), () => !state.run && state.connection.isOpen),
    command(part("accept"), takeAsYours("accepting a line", "translation"), () => needsChecking(shown())),
    command(part("original"), takeAsYours("keeping the original", "source")),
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

function drawRow(row, line, index, problem) {
  const [status, source, translation] = [".status", ".source", ".translation"].map((name) => row.querySelector(name));
  const held = state.run?.page === currentPage() && state.run.held?.index === index ? state.run.held.text : "";
  const meaning = Object.hasOwn(STATUSES, statusOf(line)) ? STATUSES[statusOf(line)] : statusOf(line);
  put(source, "value", line.source);
  put(translation, "value", line.translation);
  put(translation, "placeholder", held || "Translation");
  put(status, "textContent", [held ? "Translating…" : meaning, problem].filter(Boolean).join(" · "));
  put(row, "ariaCurrent", String(index === state.line));
  row.classList.toggle("flagged", needsChecking(line) || Boolean(problem));
  row.classList.toggle("waiting", isWaiting(line));
  drawersOfButtons.get(row).forEach((drawButton) => drawButton());
}
