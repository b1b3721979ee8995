// Draws the lines of the page on show, each with its source and translation to correct.

import { command, keysOf } from "../core/controls.js";
import { $, drawList, put } from "../core/dom.js";
import { changed, draw, onDraw, state } from "../core/state.js";
import { asReviewed, asYours, currentPage, hasText, isWaiting, letteringProblem, linesOf } from "./chapter.js";
import { needsChecking, ownLinesOf, statusOf } from "./chapter.js";
import { offerTerm } from "./glossary.js";
import { Step } from "./history.js";
import { redoLine } from "./running.js";

const ASKS_TO_ACCEPT = /accept or edit it/;

const drawersOfButtons = new WeakMap(); // by row
let inView = {}; // the page that was last drawn, and the chosen line and its status when it was scrolled to

export function setUpLines() {
  $("sheet").addEventListener("choose", ({ detail }) => focusLine(detail.index, detail.part));
  command("undock", () => {
    state.line = null;
    changed();
  });
  onDraw(drawLines);
}

/** On a small screen the chosen line is docked below the page, so that its bubble stays in view. */
export function focusLine(index, part = "translation") {
  Object.assign(state, { line: index, isDocked: true });
  inView.line = null;
  draw();
  const field = $("lines").children[index].querySelector(`.${part}`);
  field.focus();
  if (field.value === linesOf(currentPage())[index].source) field.select(); // untranslated, so typing replaces it
}

function drawLines() {
  if (state.form.tab !== "translate") return;
  const page = currentPage();
  const toolsRow = [...$("lines").children].findIndex((row) => row.contains($("typeset")));
  if (toolsRow >= linesOf(page).length) $("lines").after($("typeset")); // its row is about to go
  $("lines").classList.toggle("docked", state.isDocked);
  drawList($("lines"), linesOf(page), createRow, (row, line, index) => drawRow(row, line, index, letteringProblem(page, index)));
  const chosen = $("lines").children[state.line];
  if (chosen && !chosen.contains($("typeset"))) {
    const focused = $("typeset").contains(document.activeElement) && document.activeElement;
    chosen.append($("typeset"));
    if (focused) focused.focus();
  }
  put($("no-lines"), "textContent", page && !linesOf(page).length ? whyNoLines(page) : "");
  queueMicrotask(() => scrollToChosen(page, chosen)); // once the row's typesetting controls are drawn too
}

/** The whole row, with its buttons, and again when its status grows. A row that was clicked stays under the pointer. */
function scrollToChosen(page, row) {
  const [list, last] = [$("lines"), inView];
  inView = { page, line: linesOf(page)[state.line], status: row?.querySelector(".status").textContent };
  if (page !== last.page) list.scrollTop = 0;
  if (!row || (inView.line === last.line && inView.status === last.status)) return;
  const wasClicked = !state.isDocked && row.contains(document.activeElement);
  if (!wasClicked && list.scrollHeight > list.clientHeight) row.scrollIntoView({ block: "nearest" });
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
  let typing = null; // one step, until the focus leaves the field or the row shows another line
  const type = (changes) => () => {
    if (typing?.line !== own()) typing = { line: own(), step: new Step("typing") };
    typing.step.change(own(), changes());
  };
  row.addEventListener("focusout", () => (typing = null));
  const mayAccept = () => needsChecking(shown()) || ASKS_TO_ACCEPT.test(letteringProblem(currentPage(), index) ?? "");
  const takeAsYours = (name, field) => () => new Step(name).change(own(), asYours(own()[field]));
  part("number").textContent = index + 1;
  part("source").ariaLabel = `Source of line ${index + 1}`;
  part("translation").ariaLabel = `Translation of line ${index + 1}`;
  part("source").oninput = type(() => ({ source: part("source").value }));
  part("translation").oninput = type(() => asYours(part("translation").value));
  drawersOfButtons.set(row, [
    command(part("redo"), () => redoLine(currentPage(), own()), () => !state.run && state.connection.isOpen),
    command(part("accept"), takeAsYours("accepting a line", "translation"), mayAccept),
    command(part("original"), takeAsYours("keeping the original", "source")),
    command(part("term"), () => offerTerm(selectedIn(part("source")), selectedIn(part("translation")))),
  ]);
  row.addEventListener("focusin", ({ target }) => {
    if (state.line === index || $("typeset").contains(target)) return;
    Object.assign(state, { line: index, isDocked: false });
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
  const meaning = meaningOf(statusOf(line)); // from overlay.js
  put(source, "value", line.source);
  put(translation, "value", asReviewed(line).translation);
  put(translation, "placeholder", held || "Translation");
  const isSaid = statusOf(line) === "artwork" && ASKS_TO_ACCEPT.test(problem ?? "");
  put(status, "textContent", [held ? "Translating…" : meaning, !isSaid && problem].filter(Boolean).join(" · "));
  put(row, "ariaCurrent", String(index === state.line));
  row.classList.toggle("flagged", needsChecking(line) || Boolean(problem));
  row.classList.toggle("waiting", isWaiting(line));
  drawersOfButtons.get(row).forEach((drawButton) => drawButton());
}
