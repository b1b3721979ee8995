// A chapter's pages. Each has a `title`, and may have a `picture` ({ key, name, input, width, height }) and text.
// Text is `lines`, which are the entries of a saved translation, with `notes` for that file's other fields of the page.
// Until work on a page begins, `units` holds its lines in both groupings. A line that waits has the status "redo".

import { state } from "./state.js";

export const pages = () => state.chapter.pages;
export const currentPage = () => pages()[state.form.page];

export const isWaiting = (line) => line.status === "redo";
export const needsChecking = (line) => isFlagged(line) && !isWaiting(line); // `isFlagged` is from overlay.js

export const hasText = (page) => Boolean(page.lines ?? page.units);
export const hasWork = (page) => Boolean(page.lines?.length);

export const linesOf = (page) => page?.lines ?? page?.units?.[unit()] ?? [];
export const unit = () => (state.form.bubbles ? "block" : "line");

/** A page's lines, to be changed. From now on their grouping is fixed. */
export function ownLinesOf(page) {
  page.lines = linesOf(page);
  delete page.units;
  return page.lines;
}

export const isUnfinished = (page) => (hasText(page) ? linesOf(page).some(isWaiting) : Boolean(page.picture));
export const isFinished = (page) => hasText(page) && !isUnfinished(page);

/** The place of each line that a person should look at. */
export const flaggedPlaces = () =>
  pages().flatMap((page, number) => linesOf(page).flatMap((line, index) => (needsChecking(line) ? [[number, index]] : [])));

export function setTranslation(line, translation) {
  Object.assign(line, { translation, status: "edited" });
}

/** The model's translation of the old source no longer counts. A person's does. */
export function setSource(line, source) {
  Object.assign(line, { source, unclear: false, status: line.status === "edited" ? "edited" : "redo" });
}

/** The chapter as the command line saves it, a line of text to a line of the file. */
export function asJson() {
  const members = (notes) => Object.entries(notes).map((pair) => `${pair.map((part) => JSON.stringify(part)).join(": ")}, `).join("");
  const written = pages().map((page) => {
    const entries = linesOf(page).map(({ unclear, ...entry }) => `\n    ${JSON.stringify(entry)}`);
    return `\n  {${members(notesOf(page))}"regions": [${entries.join(",")}\n  ]}`;
  });
  return `{"version": 1, ${members(state.chapter.notes)}"pages": [${written.join(",")}\n]}\n`;
}

function notesOf(page) {
  const { unfinished, ...notes } = page.notes ?? {};
  const ofPicture = page.picture ? { image: page.picture.name, input: page.picture.input } : {};
  return { ...ofPicture, ...notes, ...(hasText(page) ? {} : { unfinished: true }) };
}
