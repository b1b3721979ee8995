// Undo and Restore. Every change to the chapter or the glossary is part of a step, which keeps a shallow copy of each
// object as it was. Steps are only taken back newest first, so Undo always returns to a state that once existed.
// Lists are therefore replaced, and never changed in place.

import { changed, say, state } from "../core/state.js";
import { currentPage, linesOf, pages } from "./chapter.js";

const MOST_STEPS = 200;
const [done, undone] = [[], []]; // of { step, copies }, where `copies` maps each object to its other version

export const canUndo = () => done.length > 0 && !state.run;
export const canRestore = () => undone.length > 0 && !state.run;
export const undo = () => move(done, undone, "Undone");
export const restoreStep = () => move(undone, done, "Restored");
export const keptForUndo = () => [...done, ...undone].flatMap(({ copies }) => [...copies.values()]);

export function forgetSteps() {
  done.length = undone.length = 0;
  state.lastUndo = "";
}

/** One action. If another comes between its changes, as typing does in a run, each part is undone by itself. */
export class Step {
  page = currentPage();
  line = state.line;

  constructor(name) {
    this.name = name;
  }

  /** Set fields of an object. One that is undefined is removed. */
  change(target, changes) {
    this.record([target], () => assign(target, changes));
  }

  /** Run `action`, which may set any fields of these objects. */
  record(targets, action) {
    const copies = targets.map((target) => [target, { ...target }]);
    action();
    for (const [target, copy] of copies) if (differ(target, copy)) this.#keep(target, copy);
    changed("chapter", ...(targets.includes(state.glossary) ? ["glossary"] : []));
  }

  /** Say what was done, with a button that undoes it. The offer ends with the next step. */
  offerUndo(lines) {
    say(lines, { action: canUndo() && done.at(-1).step === this ? { label: "Undo", run: undo } : null });
  }

  #keep(target, copy) {
    if (done.at(-1)?.step !== this && done.push({ step: this, copies: new Map() }) > MOST_STEPS) done.shift();
    const { copies } = done.at(-1);
    if (!copies.has(target)) copies.set(target, copy);
    undone.length = 0;
    report("");
  }
}

function move(from, to, verb) {
  const { step, copies } = from.at(-1);
  to.push(from.pop());
  for (const [target, copy] of copies) {
    copies.set(target, { ...target });
    Object.keys(target).forEach((name) => delete target[name]);
    Object.assign(target, copy);
  }
  showChange(step, copies);
  report(`${verb}: ${step.name}.`);
  changed("chapter", "form", "glossary");
}

/** Go to a page that has changed, and to its line. */
function showChange(step, copies) {
  const isChanged = (item) => copies.has(item);
  const touched = pages().filter((page) => [page, ...linesOf(page)].some(isChanged));
  if (!touched.length && !isChanged(state.chapter)) return;
  const page = [step.page, ...touched].find((one) => (touched.length ? touched : pages()).includes(one));
  state.form.page = page ? pages().indexOf(page) : Math.max(0, Math.min(state.form.page, pages().length - 1));
  const index = linesOf(page).findIndex(isChanged);
  state.line = index >= 0 ? index : page === step.page && linesOf(page)[step.line] ? step.line : null;
}

function report(text) {
  state.lastUndo = text;
  if (state.notice?.action?.run === undo) state.notice = null;
}

function differ(one, other) {
  const isSameList = (a, b) => Array.isArray(a) && Array.isArray(b) && a.length === b.length && a.every((item, index) => item === b[index]);
  return Object.keys({ ...one, ...other }).some((name) => one[name] !== other[name] && !isSameList(one[name], other[name]));
}

function assign(target, fields) {
  for (const [name, value] of Object.entries(fields)) {
    if (value === undefined) delete target[name];
    else target[name] = value;
  }
}
