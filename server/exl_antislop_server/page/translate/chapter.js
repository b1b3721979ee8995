// A chapter's pages. Each has a `title`, and may have a `picture` ({ key, name, input, width, height }) and text.
// Text is `lines`, which are the regions of a saved translation, with `notes` for that file's other fields of the page.
// See pairing.js for how they came together. The chapter may also have `fonts`, and `others` such as ComicInfo.xml.
// If its work is that of one saved file, `openedFrom` has that file's `name`, and the language it was made for as `to`.
// Until work on a page begins, `units` holds its lines in both groupings.

import { state } from "../core/state.js";

export const pages = () => state.chapter.pages;
export const currentPage = () => pages()[state.form.page];
export const languages = () => ({ source_language: state.form.from.trim(), target_language: state.form.to.trim() });

export const reviews = new WeakMap(); // by line: what the server last made of it. See reviewing.js.

/** The server's word on a line holds until the line is given another status. */
function reviewOf(line) {
  const review = reviews.get(line);
  return review?.ownStatus === line.status ? review : { status: line.status === "redo" ? "waiting" : line.status };
}

export const statusOf = (line) => reviewOf(line).status;
export const isWaiting = (line) => statusOf(line) === "waiting";
export const needsChecking = (line) => reviewOf(line).flagged ?? (isFlagged(line) && !isWaiting(line)); // from overlay.js
export const lacksATerm = (line) => Boolean(reviewOf(line).lacks_a_term);

/** A line as it is shown and lettered. */
export const asReviewed = (line) => ({ ...line, ...reviewOf(line).entry, status: statusOf(line) });

export const hasText = (page) => Boolean(page.lines ?? page.units);
export const hasWork = (page) => Boolean(page.lines?.length);

export const linesOf = (page) => page?.lines ?? page?.units?.[unit()] ?? [];
export const unit = () => ((state.chapter.bubbles ?? state.form.bubbles) ? "block" : "line");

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
  pages().flatMap((page, number) =>
    linesOf(page).flatMap((line, index) => (needsChecking(line) || letteringProblem(page, index) ? [[number, index]] : [])),
  );

export const letterings = new WeakMap(); // by page: { contents, problems }, from when it was last lettered
export const layouts = new WeakMap(); // by line: its type's `size` then, and the `room` in its bubble unless it had a box

export const contentOf = (line) => JSON.stringify(asReviewed(line));

/** What the letterer said of a line, unless the line has changed since. */
export function letteringProblem(page, index) {
  const { contents, problems } = letterings.get(page) ?? {};
  const problem = problems?.find((other) => other.index === index);
  return problem && contents[index] === contentOf(linesOf(page)[index]) ? problem.message : undefined;
}

/** What a person's own translation sets in a line. */
export const asYours = (translation) => ({ translation, status: "edited" });

/** The last release kept `unclear` beside a line's saved fields. */
export function migrateChapter() {
  for (const line of pages().flatMap((page) => [page.lines ?? [], ...Object.values(page.units ?? {})].flat())) {
    if (line.unclear) line.caution = "unclear";
    delete line.unclear;
  }
}

/** The chapter as the command line saves it, a line of text to a line of the file. */
export function asJson() {
  const object = ({ "//": comments, ...fields }, indent, ...last) => {
    const members = Object.entries(fields).filter(([, value]) => value !== undefined);
    const above = comments === undefined ? [] : String(comments).split(/[\n\r\u2028\u2029]/).map((text) => `\n${indent}//${text}`);
    const written = members.map((pair) => pair.map((part) => JSON.stringify(part)).join(": "));
    return `${above.join("")}\n${indent}{${[...written, ...last].join(", ")}}`;
  };
  const written = pages().map((page) => object(notesOf(page), "  ", `"regions": [${linesOf(page).map((line) => object(line, "    "))}\n  ]`));
  return `${object({ version: 1, ...state.chapter.notes }, "", `"pages": [${written}\n]`).slice(1)}\n`;
}

function notesOf(page) {
  const { unfinished, ...notes } = page.notes ?? {};
  const ofPicture = page.picture ? { image: page.picture.name, input: page.picture.input } : {};
  if (page.picture && notes.ocr) notes.image_input = page.picture.input; // its `input` is the OCR result's
  return { ...ofPicture, ...notes, ...(hasText(page) ? {} : { unfinished: true }) };
}
