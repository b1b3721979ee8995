// The page's one state. An action changes it and calls `changed`; the views then draw from it, and from nothing else.

import { openStorage, read, write } from "./storage.js";

export const emptyChapter = () => ({ name: "", notes: {}, pages: [] });

const savedParts = () => ({
  form: {
    tab: "write",
    prompt: "Write a short story about a young mapmaker who finds a hidden valley.",
    chat: true,
    stops: "",
    tokens: "300",
    temperature: "0.8",
    minP: "0.1",
    seed: "",
    forms: true,
    compare: false,
    showsRewinds: true,
    from: "ja",
    to: "en",
    direction: "", // "rtl" or "ltr", unless the OCR is to tell
    bubbles: true,
    view: "lettered", // of a page: "text", "lettered" or "original"
    page: 0,
  },
  bans: { text: null }, // null until the starter list has been fetched
  story: { drafts: [], index: 0 }, // see drafts.js
  chapter: emptyChapter(), // see chapter.js
  glossary: { terms: [] },
});

export const state = {
  ...savedParts(),
  connection: { isOpen: false, needsKey: false, problem: "", about: null, model: null },
  models: { names: [], isAdmin: false, percent: null, problem: "" },
  notice: null, // { lines, isError, action }
  banReading: null, // what the server made of the bans: { text, phrases, regexes, warnings } or { text, problem }
  writing: null, // { controller }, and for a replay also its `shown` draft
  isEditing: false,
  opening: null, // { name, count } while files are being opened
  run: null, // { controller, activity, page, next, held, done, total } while a chapter is translated or lettered
  outcome: "", // why the last run ended early
  lastUndo: "", // what Undo or Restore just did
  line: null, // the chosen line's index on the page
  isDocked: false, // on a small screen, that line is shown over the foot of the page
  isDrawing: false, // the next drag on the page draws a box
  dragged: null, // the box that is being dragged
  preview: null, // { key, picture, url, contents } of the page that was last lettered for display
  glossaryProblem: "",
  languageNames: null, // the form's languages, as the server names them
  isElsewhere: false, // another browser tab has taken over
};

const views = [];
const unsaved = new Set();
let isDrawDue = false;

export const onDraw = (view) => views.push(view);

/** Draw the views again, and save these parts. */
export function changed(...parts) {
  if (parts.length && !unsaved.size) queueMicrotask(save);
  parts.forEach((part) => unsaved.add(part));
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
}

/** Views are drawn once a frame. Call this before moving the focus to something that a change brings. */
export function draw() {
  isDrawDue = false;
  views.forEach((view) => view());
}

export function say(lines, { isError = false, action = null, isAboutConnection = false } = {}) {
  state.notice = { lines: [...new Set([lines].flat())], isError, action, isAboutConnection };
  changed();
}

export const complain = (error) => say(error.message, { isError: true, isAboutConnection: error.code === "lost" });

export function warnUnsaved(error) {
  const cause = error?.name ?? "no storage";
  say(`This browser cannot keep your work (${cause}). Save it to a file before you leave.`, { isError: true });
}

function save() {
  if (!state.isElsewhere) unsaved.forEach((part) => write("parts", part, state[part]).catch(warnUnsaved));
  unsaved.clear();
}

/** Take up the saved work. Two tabs would overwrite each other's, so the older one steps back. */
export async function restore() {
  const tabs = new BroadcastChannel("exl-antislop");
  tabs.postMessage("opened");
  tabs.onmessage = () => {
    state.isElsewhere = true;
    [state.writing, state.run].forEach((work) => work?.controller.abort());
    changed();
  };
  try {
    await openStorage();
    for (const part of Object.keys(savedParts())) Object.assign(state[part], await read("parts", part));
  } catch (error) {
    warnUnsaved(error);
  }
}
