// Draws the page on show: its image under the translations, or lettered by the server. `Overlay` and `Tip` are from overlay.js.

import { $, element, put } from "../core/dom.js";
import { changed, complain, onDraw, say, state } from "../core/state.js";
import { asReviewed, contentOf, currentPage, isWaiting, linesOf } from "./chapter.js";
import { fileOf } from "./pictures.js";
import { joinedTo, letter } from "./running.js";

const FITTING_MILLISECONDS = 12; // in one frame; the other boxes wait for the next
const TRIES = 3;
const PAUSE_MILLISECONDS = 500; // in typing, before the page is lettered again

let sheet = null; // { key, url, overlay, lettered, chosen, drawn }, where `drawn` tells what each box shows
let shownPage = null;
let awaitedPreview = { key: null, timer: 0 };

const isWide = () => matchMedia("(width > 56rem) and (height > 30rem)").matches;

export function setUpSheet() {
  $("sheet").onclick = ({ target }) => {
    const index = sheet.overlay?.boxes.findIndex((box) => box.contains(target)) ?? -1;
    if (index >= 0) $("sheet").dispatchEvent(new CustomEvent("choose", { detail: { index } }));
  };
  onDraw(drawSheet);
}

/** Text is fitted by measuring it, so nothing is drawn while the tab is hidden. */
function drawSheet() {
  const page = currentPage();
  if (state.form.tab !== "translate" || !page) return;
  const lines = linesOf(page);
  const key = JSON.stringify([page.picture?.key, lines.map(({ polygon }) => polygon)]);
  if (sheet?.key !== key) replaceSheet(key, page);
  if (shownPage !== page) $("sheet").parentNode.scrollTop = 0;
  shownPage = page;
  put($("sheet").dataset, "view", state.form.view);
  if (state.form.view === "lettered" && isWorthLettering(page)) askForPreview(page);
  put($("lettering"), "hidden", !awaitsLettering(page));
  if (!sheet.overlay) return;
  const preview = state.form.view === "lettered" && state.preview?.picture === page.picture?.key ? state.preview : null;
  put(sheet.lettered, "hidden", !preview?.url);
  if (preview?.url) put(sheet.lettered, "src", preview.url);
  const deadline = performance.now() + FITTING_MILLISECONDS;
  for (const [index, line] of lines.entries()) {
    const box = sheet.overlay.boxes[index];
    if (drawBox(line, index) && performance.now() > deadline) return changed();
    box.classList.toggle("in-image", preview?.contents[index] === contentOf(line));
    box.classList.toggle("held", state.run?.page === page && state.run.held?.index === index);
    box.classList.toggle("chosen", index === state.line);
  }
  if (sheet.chosen !== state.line && (isWide() || state.isDocked)) sheet.overlay.boxes[state.line]?.scrollIntoView({ block: "nearest" });
  sheet.chosen = state.line;
}

/** The new sheet is made aside, so that a slow image never shows under another page's text. */
async function replaceSheet(key, page) {
  URL.revokeObjectURL(sheet?.url);
  const made = (sheet = { key, drawn: [], lettered: element("img", { className: "lettered", alt: "The lettered page" }) });
  const polygons = linesOf(page).map(({ polygon }) => polygon);
  const file = page.picture && (await fileOf(page.picture).catch(complain));
  if (sheet !== made) return;
  made.url = file && URL.createObjectURL(file);
  const overlay = await Overlay.create(element("div"), made.url, polygons);
  if (sheet !== made) return;
  made.overlay = Object.assign(overlay, { pinsTips: false });
  Tip.hide(true);
  made.lettered.hidden = true;
  overlay.sheet.insertBefore(made.lettered, overlay.boxes[0] ?? null);
  $("sheet").style.setProperty("--shape", overlay.width / overlay.height);
  $("sheet").replaceChildren(overlay.sheet);
  changed();
}

/** The result is whether the box had to be drawn again. */
function drawBox(line, index) {
  const { overlay, drawn } = sheet;
  if (drawn[index] === contentOf(line)) return false;
  drawn[index] = contentOf(line);
  if (isWaiting(line)) overlay.place(index, line.polygon);
  else overlay.show(index, asReviewed(line));
  overlay.boxes[index].tabIndex = -1; // the keyboard goes through the list of lines
  return true;
}

/** Not while it is being translated, since lettering would slow the model down. */
const isWorthLettering = (page) => page.picture && page !== state.run?.page && !linesOf(page).every(isWaiting);

const previewKey = (page) =>
  JSON.stringify([page.picture.key, state.form.to, state.chapter.fonts, [page, ...joinedTo(page)].flatMap(linesOf).map(contentOf)]);

/** Until then, the lines that have changed are shown as in the overlay. */
function awaitsLettering(page) {
  if (state.form.view !== "lettered" || !state.connection.isOpen || !page.picture || linesOf(page).every(isWaiting)) return false;
  return state.preview?.key !== previewKey(page);
}

function askForPreview(page) {
  const key = previewKey(page);
  if (key === awaitedPreview.key || !state.connection.isOpen) return;
  clearTimeout(awaitedPreview.timer);
  const pause = state.preview?.picture === page.picture.key ? PAUSE_MILLISECONDS : PAUSE_MILLISECONDS / 5;
  awaitedPreview = { key, timer: setTimeout(() => fetchPreview(key, page), pause) };
}

async function fetchPreview(key, page, triesLeft = TRIES) {
  try {
    const { image, contents } = await letter(page);
    if (key !== awaitedPreview.key) return;
    URL.revokeObjectURL(state.preview?.url);
    state.preview = { key, picture: page.picture.key, url: URL.createObjectURL(image), contents };
  } catch (error) {
    if (key !== awaitedPreview.key) return;
    state.preview = null; // its old lettering would lie under the new text
    if (error.code === "lost" && triesLeft > 1 && state.connection.isOpen) {
      awaitedPreview.timer = setTimeout(() => fetchPreview(key, page, triesLeft - 1), PAUSE_MILLISECONDS);
      return changed();
    }
    awaitedPreview.key = null;
    if (!state.connection.isOpen) return changed();
    state.form.view = "text";
    say(`This page cannot be lettered, so it has an overlay: ${error.message}`);
  }
  changed("form");
}
