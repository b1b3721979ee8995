// Opens dropped files. They are added to the chapter, so nothing that is open is lost and a run goes on.

import { hasText, hasWork, languages, pages } from "./chapter.js";
import { eventsOf, imageOf, isPicture, upload } from "./connection.js";
import { counted } from "./dom.js";
import { counterpart, paired, withoutSuffix } from "./pairing.js";
import { storePicture } from "./pictures.js";
import { changed, complain, say, state } from "./state.js";

const naturally = new Intl.Collator("en", { numeric: true }).compare;

let lastDrop = Promise.resolve();

export function openFiles(files) {
  lastDrop = lastDrop.then(() => open(files)).catch(complain).finally(() => {
    state.opening = null;
    changed("chapter", "form");
  });
}

async function open(files) {
  if (!state.connection.isOpen) throw new Error("Files are read by the server, which is not connected.");
  const found = { pictures: [], texts: [], problems: [], notes: null };
  state.notice = null;
  for (const file of files.toSorted((one, other) => naturally(one.name, other.name))) {
    await read(file, found).catch((error) => {
      found.problems.push(error.message.startsWith(file.name) ? error.message : `${file.name}: ${error.message}`);
    });
  }
  const countBefore = pages().length;
  add(found);
  if (pages().length && !state.chapter.name) state.chapter.name = withoutSuffix((files.find(isPicture) ?? files[0]).name);
  if (pages().length > countBefore && !state.run) state.outcome = "";
  if (found.problems.length) say(found.problems, { isError: true });
}

async function read(file, found) {
  const texts = [];
  const report = () => {
    state.opening = { name: file.name, count: found.pictures.length + found.texts.length };
    changed();
  };
  report();
  for await (const item of eventsOf(await upload("open", languages(), [file]))) {
    if (item.kind === "problem") found.problems.push(item.message);
    else if (item.kind === "notes") found.notes = item;
    else if (item.kind === "picture") await addPicture(item, found);
    else texts.push(item);
    report();
  }
  texts.forEach(({ notes, lines, units }, index) => {
    if (typeof notes.image !== "string") delete notes.image;
    const isAlone = texts.length === 1;
    const origin = isAlone ? file.name : `${file.name}, page ${index + 1}`;
    found.texts.push({ title: notes.image ?? origin, origin, isAlone, notes, lines, units });
  });
}

async function addPicture({ name, input, width, height, ...image }, found) {
  const isOpen = pages().some(({ picture }) => picture?.name === name && picture.input === input);
  if (isOpen) return found.problems.push(`${name} is open already.`);
  const key = await storePicture(imageOf(image, name));
  found.pictures.push({ title: name, picture: { key, name, input, width, height } });
}

function add({ pictures, texts, problems, notes }) {
  const newTexts = [];
  const replacements = new Map();
  for (const text of texts) {
    const old = counterpart(pages().filter((page) => !hasWork(text) || !replacements.has(page)), text);
    if (!old) newTexts.push(text);
    else if (hasWork(text)) replacements.set(old, text);
    else if (hasText(text)) problems.push(`${text.title} is open already.`);
  }
  const atStake = [...replacements.keys()].filter(hasWork).length;
  if (atStake && !confirm(`Replace the translations of ${counted(atStake, "page")} with the saved ones?`)) {
    replacements.clear();
  }
  if (notes && (replacements.size || !pages().some(hasWork))) adopt(notes);
  replacements.forEach(({ lines, notes }, page) => Object.assign(page, { lines, notes, units: undefined }));
  // The images give the order, unless one file lists more pages than there are images.
  const listsMore = newTexts.length > pictures.length;
  state.chapter.pages = paired([...pages(), ...(listsMore ? [...newTexts, ...pictures] : [...pictures, ...newTexts])]);
}

/** Go on with saved work in its own languages and grouping. */
function adopt({ notes, codes }) {
  Object.assign(state.chapter, { notes, to: codes.to });
  Object.assign(state.form, codes);
  if (notes.made_for?.unit) state.chapter.bubbles = notes.made_for.unit !== "line";
}
