// Long work on the chapter: translating it and lettering it. There is one run at a time.

import { hasText, isUnfinished, isWaiting, linesOf, ownLinesOf, pages, unit } from "./chapter.js";
import { imageOf, request, upload } from "./connection.js";
import { counted, download } from "./dom.js";
import { languages } from "./opening.js";
import { fileOf } from "./pictures.js";
import { changed, say, state } from "./state.js";

const CONTEXT_LINES = 6; // as on the command line
const FAULTS_OF_ONE_PAGE = ["invalid_request", "invalid_file", "context_length_exceeded", "too_large"];

/** Do `work` for each page that is due, also those that are opened meanwhile. The result is whether all went well. */
async function run(activity, isDue, work) {
  const controller = new AbortController();
  const tried = new Set();
  const problems = new Map(); // the titles of the pages with each message
  const left = () => pages().filter((page) => !tried.has(page) && isDue(page));
  Object.assign(state, { run: { controller, activity }, outcome: "", notice: null });
  for (let page; !state.outcome && (page = left()[0]); ) {
    Object.assign(state.run, { page, held: null, done: tried.size, total: tried.size + left().length });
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

export const translateAll = () => run("Translating", isUnfinished, (page, signal) => translate(page, isWaiting, signal));

/** A page's waiting lines or, if it has none, all that no person has edited. */
export function translatePage(chosen) {
  const isWanted = isUnfinished(chosen) ? isWaiting : (line) => line.status !== "edited";
  return run("Translating", (page) => page === chosen, (page, signal) => translate(page, isWanted, signal));
}

export function redoLines(lines) {
  const isWanted = (line) => lines.includes(line);
  return run("Translating", (page) => linesOf(page).some(isWanted), (page, signal) => translate(page, isWanted, signal));
}

/** One line, whoever wrote it. The first try is greedy and would come out the same, so this one samples. */
export async function redoLine(chosen, line) {
  const before = { ...line };
  const sampling = isWaiting(line) ? {} : { temperature: 0.7, min_p: 0.1, seed: Math.floor(Math.random() * 1e6) };
  const work = (page, signal) => translate(page, (other) => other === line, signal, sampling);
  if (!(await run("Translating", (page) => page === chosen, work)) || !before.translation) return;
  if (line.translation === before.translation) return say("The model gave the same translation.");
  const undo = () => {
    Object.assign(line, before);
    changed("chapter");
  };
  say(`It was: ${before.translation}`, { action: { label: "Undo", run: undo } });
}

async function translate(page, isWanted, signal, sampling = {}) {
  if (!hasText(page)) await recognise(page, signal);
  const lines = ownLinesOf(page);
  const asked = lines.map((line) => isWanted(line) && { ...line });
  if (!asked.some(Boolean)) return;
  const fields = {
    ...languages(),
    ...sampling,
    regions: lines.map(({ source, polygon }) => ({ text: source, polygon })),
    keep: lines.map((line, index) => (asked[index] ? null : worthImitating(line))),
    context: contextBefore(page),
    glossary: state.glossary.terms,
  };
  const onFrame = (frame) => {
    if (!asked[frame.index]) return;
    state.run.held = frame.event === "held" ? { index: frame.index, text: frame.text } : null;
    if (frame.event !== "region") return changed();
    take(lines[frame.index], asked[frame.index], frame.entry);
    state.chapter.notes.made_for = { ...frame.languages, unit: unit() };
    changed("chapter");
  };
  await request("translate_entries", fields, onFrame, signal);
}

async function recognise(page, signal) {
  state.run.activity = "Reading";
  const { units } = await (await upload("recognise", languages(), [await fileOf(page.picture)], signal)).json();
  if (!hasText(page)) page.units = units; // its OCR file may have been dropped meanwhile
  state.run.activity = "Translating";
  changed("chapter");
}

/** The model's answer, unless a person has changed the line since it was asked for. */
function take(line, asked, { translation, status, checksum, terms }) {
  if (["source", "translation", "status"].some((name) => line[name] !== asked[name])) return;
  Object.assign(line, { translation, checksum, terms, status: line.unclear && status === "ok" ? "unclear" : status });
}

/** The model imitates what it sees, so it is not shown a flagged line. */
const worthImitating = (line) => (["ok", "edited"].includes(line.status) ? line.translation : "");

function contextBefore(page) {
  const lines = pages().slice(0, pages().indexOf(page)).flatMap(linesOf);
  const good = lines.filter((line) => line.source.trim() && worthImitating(line).trim());
  return good.slice(-CONTEXT_LINES).map(({ source, translation }) => [source, translation]);
}

/** A page with its translations drawn in, and the problems that the letterer met. */
export async function letter(page, signal = undefined) {
  const fields = { ...languages(), lines: linesOf(page) };
  const reply = await (await upload("letter", fields, [await fileOf(page.picture)], signal)).json();
  return { image: imageOf(reply, page.picture.name), problems: reply.problems };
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
  download(`${fileStem()}.cbz`, await (await upload("pack", {}, images)).blob());
  const unfinished = pages().filter(isUnfinished).length;
  if (unfinished) remarks.unshift(`Not all is translated: ${counted(unfinished, "page")} with source text left.`);
  if (remarks.length) say(remarks);
}

export function fileStem() {
  const language = `.${state.form.to.trim().toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}`;
  return state.chapter.name.endsWith(language) ? state.chapter.name : state.chapter.name + language;
}
