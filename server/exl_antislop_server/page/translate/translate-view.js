// Draws the Translate tab's frame: its commands, its status and its row of pages.

import { command } from "../core/controls.js";
import { $, counted, download, drawList, element, onFiles, put } from "../core/dom.js";
import { showTab } from "../core/frame-view.js";
import { changed, emptyChapter, onDraw, state } from "../core/state.js";
import { asJson, currentPage, flaggedPlaces, hasText, hasWork, isFinished, isUnfinished } from "./chapter.js";
import { linesOf, needsChecking, pages, unit } from "./chapter.js";
import { canRestore, canUndo, forgetSteps, restoreStep, Step, undo } from "./history.js";
import { focusLine } from "./lines-view.js";
import { openFiles } from "./opening.js";
import { forgetUnusedPictures } from "./pictures.js";
import { downloadLettered, fileStem, translateAll, translatePage } from "./running.js";

const canRun = () => !state.run && state.connection.isOpen;
const canRemove = () => pages().length > 0 && !state.run && !state.opening;

export function setUpTranslate() {
  const checked = (action) => () => $("languages").reportValidity() && action();
  const canTranslatePage = () => canRun() && pages().length > 0 && Boolean(currentPage().picture ?? hasText(currentPage()));
  $("languages").onsubmit = (event) => event.preventDefault();
  onFiles($("files"), openFiles);
  for (const id of ["open", "open-first"]) command(id, () => $("files").click());
  command("translate-all", checked(translateAll), () => canRun() && pages().some(isUnfinished));
  command("translate-page", checked(() => translatePage(currentPage())), canTranslatePage);
  command("stop-run", () => state.run.controller.abort(), () => Boolean(state.run));
  command("save-json", saveJson, () => pages().length > 0);
  command("save-cbz", checked(downloadLettered), () => canRun() && pages().some((page) => page.picture));
  command("undo", undo, canUndo);
  command("restore", restoreStep, canRestore);
  $("bubbles").oninput = () => {
    state.form.bubbles = $("bubbles").checked;
    delete state.chapter.bubbles;
    changed("form", "chapter");
  };
  command("close-chapter", closeChapter, canRemove);
  command("remove-page", removePage, canRemove);
  command("page-earlier", () => movePage(-1), () => state.form.page > 0);
  command("page-later", () => movePage(1), () => state.form.page < pages().length - 1);
  command("previous-page", () => showPage(state.form.page - 1), () => state.form.page > 0);
  command("next-page", () => showPage(state.form.page + 1), () => state.form.page < pages().length - 1);
  command("previous-flag", () => stepToFlagged(-1), () => flaggedPlaces().length > 0);
  for (const id of ["next-flag", "dock-next"]) command(id, () => stepToFlagged(1), () => flaggedPlaces().length > 0);
  $("page").onchange = () => showPage($("page").selectedIndex);
  acceptDrops();
  onDraw(drawTranslate);
}

let lastSaved = "";

function saveJson() {
  lastSaved = asJson();
  const { openedFrom, notes, to } = state.chapter;
  const isSameWork = openedFrom && (!openedFrom.to || openedFrom.to === notes.made_for?.to);
  download(isSameWork ? openedFrom.name : `${fileStem(to)}.json`, lastSaved);
}

function acceptDrops() {
  document.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    document.body.classList.remove("dragging");
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    showTab("translate");
    openFiles([...event.dataTransfer.files]);
  };
}

function showPage(number) {
  state.form.page = Math.max(0, Math.min(number, pages().length - 1));
  Object.assign(state, { line: null, lastUndo: "" });
  changed("form");
}

/** Go to the next flagged line or the one before, through all pages and round again. */
function stepToFlagged(step) {
  const places = step > 0 ? flaggedPlaces() : flaggedPlaces().reverse();
  const isAhead = ([page, line]) => step * (page - state.form.page || line - (state.line ?? -0.5)) > 0;
  const [page, line] = places.find(isAhead) ?? places[0];
  showPage(page);
  focusLine(line);
}

function removePage() {
  if (pages().length === 1) return closeChapter();
  const [step, { title }] = [new Step("removing a page"), currentPage()];
  step.change(state.chapter, { pages: pages().toSpliced(state.form.page, 1) });
  afterRemoving();
  step.offerUndo(`${title} is removed.`);
}

function movePage(step) {
  const [page, number] = [currentPage(), state.form.page + step];
  const moved = pages().filter((other) => other !== page).toSpliced(number, 0, page);
  new Step("moving a page").change(state.chapter, { pages: moved, isArranged: true });
  showPage(number);
}

function closeChapter() {
  const isUnsaved = pages().some(hasWork) && asJson() !== lastSaved;
  if (isUnsaved && !confirm("Close this chapter? Translations that you have not saved will be gone.")) return;
  state.chapter.pages = [];
  forgetSteps();
  afterRemoving();
}

function afterRemoving() {
  if (!pages().length) state.chapter = emptyChapter();
  state.outcome = "";
  state.notice = null;
  showPage(state.form.page);
  changed("chapter");
  forgetUnusedPictures();
}

function drawTranslate() {
  if (state.form.tab !== "translate") return;
  const { run } = state;
  state.form.page = Math.max(0, Math.min(state.form.page, pages().length - 1));
  put($("welcome"), "hidden", pages().length > 0);
  put($("desk"), "hidden", !pages().length);
  put($("bubbles"), "checked", unit() === "block");
  put($("bubbles"), "disabled", pages().some(hasWork));
  put($("translate-status"), "textContent", status());
  put($("last-undo"), "textContent", state.lastUndo);
  put($("progress"), "hidden", !run);
  put($("progress"), "value", run?.total ? run.done / run.total : 0);
  drawList($("page"), pages(), () => element("option"), (option, page, number) => {
    put(option, "textContent", `${number + 1} · ${page.title}${page.isGuess ? " (guessed)" : ""}`);
  });
  put($("page"), "selectedIndex", state.form.page);
  drawList($("strip"), pages(), createChip, drawChip);
  put($("strip"), "hidden", pages().length < 2);
  put($("translate-page"), "textContent", currentPage() && isFinished(currentPage()) ? "Redo page" : "Translate page");
}

/** It is worked out from the pages each time, so it cannot fall behind them. */
function status() {
  const { run, opening, outcome } = state;
  const parts = [];
  if (opening) parts.push(`Opening ${opening.name}… (${counted(opening.count, "page")} so far)`);
  if (run) parts.push(`${run.activity} page ${pages().indexOf(run.page) + 1}…`);
  else if (outcome) parts.push(outcome);
  if (pages().length) {
    const done = `${pages().filter(isFinished).length} of ${counted(pages().length, "page")} translated`;
    parts.push(`${done} · ${counted(flaggedPlaces().length, "line")} to check`);
  }
  return parts.join(" ");
}

/** The menu of pages does the same for the keyboard. */
const createChip = (number) => element("button", { tabIndex: -1, onclick: () => showPage(number) }, String(number + 1));

function drawChip(chip, page, number) {
  put(chip, "title", page.title);
  put(chip, "ariaCurrent", String(number === state.form.page));
  chip.classList.toggle("finished", isFinished(page));
  chip.classList.toggle("flagged", linesOf(page).some(needsChecking));
  chip.classList.toggle("busy", page === state.run?.page);
}
