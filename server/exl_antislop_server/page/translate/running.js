// Long work on the chapter: translating it and lettering it. There is one run at a time.

import { imageOf, request, untilStopped, upload } from "../core/connection.js";
import { counted, download } from "../core/dom.js";
import { changed, say, state } from "../core/state.js";
import { asReviewed, contentOf, hasText, isUnfinished, isWaiting, languages, layouts, letterings, linesOf } from "./chapter.js";
import { needsChecking, ownLinesOf, pages, reviews, unit } from "./chapter.js";
import { Step } from "./history.js";
import { fileOf } from "./pictures.js";
import { reviewLines } from "./reviewing.js";

const LINES_BEFORE = 50; // sent along, for the server to take a page's history from
const FAULTS_OF_ONE_PAGE = ["invalid_request", "invalid_file", "context_length_exceeded", "too_large"];

/** Do `work` for each page that is due, also those that are opened meanwhile. The result is whether all went well. */
async function run(activity, isDue, work) {
  const controller = new AbortController();
  const tried = new Set();
  const problems = new Map(); // the titles of the pages with each message
  const left = () => pages().filter((page) => !tried.has(page) && isDue(page));
  Object.assign(state, { run: { controller, activity, page: left()[0] }, outcome: "", notice: null });
  changed();
  await untilStopped(reviewLines(), controller.signal).catch((error) => {
    state.outcome = controller.signal.aborted ? "Stopped." : error.message;
  });
  for (let page; !state.outcome && (page = left()[0]); ) {
    Object.assign(state.run, { page, next: left()[1], held: null, done: tried.size, total: tried.size + left().length });
    tried.add(page);
    changed();
    try {
      await work(page, controller.signal);
    } catch (error) {
      if (!FAULTS_OF_ONE_PAGE.includes(error.code)) state.outcome = error.message;
      else problems.set(error.message, [...(problems.get(error.message) ?? []), page.title]);
    }
    if (controller.signal.aborted) state.outcome = "Stopped.";
  }
  state.run = null;
  changed("chapter");
  if (problems.size) say([...problems].map(describeProblem), { isError: true });
  return !state.outcome && !problems.size;
}

function describeProblem([message, [title, ...others]]) {
  return `${title}${others.length ? ` and ${counted(others.length, "other page")}` : ""}: ${message}`;
}

/** A run of the server's job, which decides what is translated. `choose` gives a page's `redo` or `only`, if it has any. */
async function translate(name, isDue, choose = () => ({})) {
  const step = new Step(name);
  const outcome = { step, replaced: 0, kept: 0 };
  outcome.wentWell = await run("Translating", isDue, (page, signal) => translateOne(page, choose, outcome, signal));
  return outcome;
}

export const translateAll = () => translate("translating", isUnfinished);

/** A page's waiting lines or, if it has none, all that no person has edited. */
export async function translatePage(chosen) {
  const redo = () => ({ redo: isUnfinished(chosen) ? [] : ["all"] });
  tellOfRedoing(await translate("translating the page", (page) => page === chosen, redo));
}

export async function redoLines(lines) {
  const only = (page) => ({ only: linesOf(page).flatMap((line, index) => (lines.includes(line) ? [index] : [])) });
  tellOfRedoing(await translate("redoing lines", (page) => linesOf(page).some((line) => lines.includes(line)), only));
}

/** One line, whoever wrote it. A seed asks for another answer than the first. */
export async function redoLine(chosen, line) {
  const before = line.translation;
  const seed = () => (isWaiting(line) ? null : Math.floor(Math.random() * 1e6));
  const only = (page) => ({ only: [linesOf(page).indexOf(line)], seed: seed() });
  const { wentWell, step, kept } = await translate("redoing a line", (page) => page === chosen, only);
  if (!wentWell || !before) return;
  if (kept) say("The new answer was of no use, so the line stays as it was.");
  else if (line.translation === before) say("The model gave the same translation.");
  else step.offerUndo(`It was: ${before}`);
}

function tellOfRedoing({ wentWell, step, replaced, kept }) {
  const stayed = kept ? [`${counted(kept, "line stays", "lines stay")}, since the new answer was of no use.`] : [];
  if (wentWell && replaced + kept) step.offerUndo([`${counted(replaced, "line")} changed.`, ...stayed]);
}

async function translateOne(page, choose, outcome, signal) {
  adoptLanguages(outcome.step);
  state.run.activity = "Reading";
  if (!hasText(page)) await state.run.readingAhead;
  if (!hasText(page)) await recognise(page, signal);
  state.run.activity = "Translating";
  const { next } = state.run;
  if (next && !hasText(next)) state.run.readingAhead = recognise(next, signal).catch(() => {}); // its own turn tells of a fault
  const lines = [...ownLinesOf(page)];
  const textOf = ({ source, translation, status }) => JSON.stringify([source, translation, status]);
  const asked = lines.map(textOf);
  const before = pages().slice(0, pages().indexOf(page)).flatMap(linesOf).slice(-LINES_BEFORE);
  const onFrame = ({ event, index, text, entry, languages: names }) => {
    state.run.held = event === "held" ? { index, text } : null;
    const line = lines[index];
    // The answer is for the line as it was sent, and a person may have changed it since.
    if (event !== "entry" || asked[index] !== textOf(line)) return changed();
    outcome.kept += !entry;
    outcome.replaced += Boolean(entry && line.translation && line.translation !== entry.translation);
    if (entry) take(outcome.step, line, entry);
    asked[index] = textOf(line);
    state.chapter.notes.made_for = { ...names, unit: unit() };
    state.chapter.to = state.form.to;
    changed("chapter");
  };
  await request("translate_entries", { ...languages(), lines, before, glossary: state.glossary.terms, ...choose(page) }, onFrame, signal);
}

function take(step, line, { translation, status, checksum, terms, caution }) {
  step.change(line, { translation, status, checksum, terms, caution });
  reviews.delete(line);
}

/** Once a run begins in other languages than the chapter's, its lines become what the server said they would. */
function adoptLanguages(step) {
  const lines = pages().flatMap(linesOf).filter((line) => reviews.get(line)?.entry);
  if (!lines.length) return;
  lines.forEach((line) => take(step, line, reviews.get(line).entry));
  step.change(state.chapter.notes, { made_for: { ...state.languageNames, unit: unit() } });
  step.change(state.chapter, { to: state.form.to });
}

/** The pages before and after, where they may be slices of the same strip. The server tells whether they are. */
function neighboursOf(page) {
  const number = pages().indexOf(page);
  return [pages()[number - 1], pages()[number + 1]].map((other) => (other?.picture?.width === page.picture.width ? other : null));
}

const isCut = (page) => linesOf(page).some(({ polygon }) => polygon.some(([, y]) => y < 0 || y > page.picture.height));

/** Those of its neighbours that may share a bubble with it. */
export const joinedTo = (page) => neighboursOf(page).map((other) => (other && (isCut(page) || isCut(other)) ? other : null));

async function recognise(page, signal) {
  const [above, below] = neighboursOf(page);
  const files = await Promise.all([above, page, below].filter(Boolean).map(({ picture }) => fileOf(picture)));
  const fields = { ...languages(), has_above: Boolean(above), direction: state.form.direction || null };
  const { units } = await (await upload("recognise", fields, files, signal)).json();
  if (!hasText(page)) page.units = units; // its OCR file may have been dropped meanwhile
  changed("chapter");
}

/** A page with its translations drawn in, and the problems that the letterer met. */
export async function letter(page, signal = undefined) {
  const own = linesOf(page);
  const [lines, contents] = [own.map(asReviewed), own.map(contentOf)];
  const neighbours = joinedTo(page);
  const [above, below] = neighbours.map((other) => other && linesOf(other).map(asReviewed));
  const pictures = [neighbours[0], page, neighbours[1]].filter(Boolean).map(({ picture }) => picture);
  const files = await Promise.all([...pictures, ...(state.chapter.fonts ?? [])].map(fileOf));
  const reply = await (await upload("letter", { ...languages(), above, lines, below }, files, signal)).json();
  letterings.set(page, { contents, problems: reply.problems });
  own.forEach((line, index) => layouts.set(line, { size: reply.sizes[index], room: reply.boxes[index] }));
  return { image: imageOf(reply, reply.name), problems: reply.problems, contents };
}

export async function downloadLettered() {
  const images = [];
  const remarks = pages().filter((page) => !page.picture).map(({ title }) => `${title} has no image, so it is left out.`);
  const work = async (page, signal) => {
    const { image, problems } = await letter(page, signal);
    images.push(image);
    remarks.push(...problems.map(({ index, message }) => `${page.title}, line ${index + 1}: ${message}`));
  };
  if (!(await run("Lettering", (page) => page.picture, work))) return;
  const others = await Promise.all((state.chapter.others ?? []).map(fileOf));
  remarks.push(...(state.chapter.lost ?? []).map((message) => `Left out: ${message}`));
  download(`${fileStem()}.cbz`, await (await upload("pack", { pages: images.length }, [...images, ...others])).blob());
  const unfinished = pages().filter(isUnfinished).length;
  if (unfinished) remarks.unshift(`Not all is translated: ${counted(unfinished, "page")} with source text left.`);
  const flagged = pages().flatMap(linesOf).filter(needsChecking).length;
  if (flagged) remarks.unshift(`${counted(flagged, "line is", "lines are")} still to check.`);
  if (remarks.length) say(remarks);
}

export function fileStem(to = state.form.to) {
  const language = `.${to.trim().toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}`;
  return state.chapter.name.endsWith(language) ? state.chapter.name : state.chapter.name + language;
}
