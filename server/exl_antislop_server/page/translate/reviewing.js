// Asks the server what has become of each line that has changed: whether it waits, is flagged, or lacks a term.

import { upload } from "../core/connection.js";
import { changed, onDraw, state } from "../core/state.js";
import { languages, linesOf, pages, reviews } from "./chapter.js";

const LINES_IN_A_REQUEST = 1000;
const PAUSE_MILLISECONDS = 80;

let timer = null;
let last = Promise.resolve();
let settings = { text: "", number: 0 };

export function setUpReviewing() {
  onDraw(() => {
    if (timer || state.form.tab !== "translate" || !state.connection.isOpen) return;
    timer = setTimeout(() => reviewLines().catch(() => {}).finally(() => (timer = null)), PAUSE_MILLISECONDS);
  });
}

/** Bring every line's review up to date. */
export const reviewLines = () => (last = last.catch(() => {}).then(reviewChanged));

async function reviewChanged() {
  for (let stale; (stale = staleLines()).lines.length; ) {
    const { fields, lines, keys } = stale;
    const statuses = lines.map(({ status }) => status);
    const reply = await (await upload("review", { ...fields, lines })).json();
    lines.forEach((line, index) => reviews.set(line, { ...reply.lines[index], key: keys[index], ownStatus: statuses[index] }));
    state.languageNames = reply.languages;
    changed();
  }
}

function staleLines() {
  const fields = { ...languages(), glossary: state.glossary.terms, made_for: state.chapter.notes.made_for };
  const text = JSON.stringify(fields);
  if (text !== settings.text) settings = { text, number: settings.number + 1 };
  const keyOf = ({ source, translation, status, checksum }) => JSON.stringify([settings.number, source, translation, status, checksum]);
  const lines = pages().flatMap(linesOf).filter((line) => reviews.get(line)?.key !== keyOf(line)).slice(0, LINES_IN_A_REQUEST);
  return { fields, lines, keys: lines.map(keyOf) };
}
