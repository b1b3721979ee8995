// Opens dropped files. They are added to the chapter, so nothing that is open is lost and a run goes on.

import { eventsOf, imageOf, isPicture, ServerError, upload } from "../core/connection.js";
import { counted } from "../core/dom.js";
import { changed, complain, say, state } from "../core/state.js";
import { currentPage, hasText, hasWork, languages, pages } from "./chapter.js";
import { forgetSteps, Step } from "./history.js";
import { counterpart, heldBack, inOrder, naturally, paired, withoutSuffix } from "./pairing.js";
import { storePicture } from "./pictures.js";

let lastDrop = Promise.resolve();

/** Each drop waits for the one before it. */
export function openFiles(files) {
  lastDrop = lastDrop.then(() => files.length && open(files)).catch(complain).finally(() => {
    state.opening = null;
    changed("chapter", "form", "glossary");
  });
  return lastDrop;
}

async function open(files) {
  if (!state.connection.isOpen) throw new ServerError({ code: "lost", message: "Files are read by the server, which is not connected." });
  const found = { pictures: [], texts: [], problems: [], remarks: [], saved: [], step: new Step("opening files") };
  state.notice = null;
  for (const file of files.toSorted((one, other) => naturally(one.name, other.name))) {
    await read(file, found).catch((error) => {
      found.problems.push(error.message.startsWith(file.name) ? error.message : `${file.name}: ${error.message}`);
    });
  }
  const countBefore = pages().length;
  found.step.record([state.chapter, ...pages()], () => add(found));
  if (pages().length && !state.chapter.name) state.chapter.name = withoutSuffix((files.find(isPicture) ?? files[0]).name);
  if (pages().length && !countBefore) forgetSteps(); // Undo stops short of closing the chapter
  if (pages().length > countBefore && !state.run) state.outcome = "";
  tellOf(found);
}

function tellOf({ problems, remarks, step }) {
  const held = heldBack(pages());
  if (held.length) {
    const cause = `${counted(held.length, "saved page was", "saved pages were")} made from other images of the same names.`;
    const run = () => new Step("using these images").record([state.chapter, ...pages()], () => arrange(pages(), true));
    return say([...problems, cause], { isError: true, action: { label: "Use these images", run } });
  }
  const guessed = pages().filter((page) => page.isGuess).length;
  if (guessed) remarks.push(`The images of ${counted(guessed, "page")} are guessed from their order. Drop the right ones if that is wrong.`);
  if (problems.length) say([...problems, ...remarks], { isError: true });
  else if (remarks.length) step.offerUndo(remarks);
}

async function read(file, found) {
  const texts = [];
  const report = () => {
    state.opening = { name: file.name, count: found.pictures.length + found.texts.length };
    changed();
  };
  const keep = async (list, { name, ...content }) => {
    const key = await storePicture(content.data === undefined ? file : imageOf(content, name));
    const others = (state.chapter[list] ?? []).filter((other) => other.name !== name);
    found.step.change(state.chapter, { [list]: [...others, { key, name, family: content.family }] });
  };
  report();
  for await (const item of eventsOf(await upload("open", languages(), [file]))) {
    if (item.kind === "problem") found.problems.push(item.message);
    else if (item.kind === "notes") found.saved.push({ ...item, name: file.name });
    else if (item.kind === "picture") await addPicture(item, [file.name, found.pictures.length], found);
    else if (item.kind === "other") await keep("others", item);
    else if (item.kind === "font") await keep("fonts", item).then(() => found.remarks.push(`Pages are now lettered with ${item.family}.`));
    else if (item.kind === "glossary") addTerms(item.terms, file.name, found);
    else texts.push(item);
    if (item.is_lost) found.step.change(state.chapter, { lost: [...new Set([...(state.chapter.lost ?? []), item.message])] });
    report();
  }
  texts.forEach(({ notes, lines, units }, index) => {
    if (typeof notes.image !== "string") delete notes.image;
    const isAlone = texts.length === 1;
    const name = isAlone ? file.name : `${file.name}, page ${index + 1}`;
    const known = { names: isAlone ? [file.name] : [], origin: units && name, place: [file.name, index] };
    found.texts.push({ title: notes.image ?? name, notes, lines: lines ?? undefined, units, ...known });
  });
}

async function addPicture({ name, input, width, height, ...image }, place, found) {
  const isOpen = [...pages(), ...found.pictures].some(({ picture }) => picture?.name === name && picture.input === input);
  if (isOpen) return found.problems.push(`${name} is open already.`);
  const key = await storePicture(imageOf(image, name));
  found.pictures.push({ title: name, picture: { key, name, input, width, height, place } });
}

function addTerms(terms, name, { remarks, step }) {
  const sources = new Set(terms.map(({ source }) => source));
  step.change(state.glossary, { terms: [...terms, ...state.glossary.terms.filter(({ source }) => !sources.has(source))] });
  remarks.push(`${name} is a glossary, so ${counted(terms.length, "term was", "terms were")} added.`);
}

function add({ pictures, texts, problems, remarks, saved }) {
  const all = [...pages(), ...pictures];
  const replacements = new Map();
  const isFirstWork = !pages().some(hasWork);
  for (const text of texts.toSorted((one, other) => Boolean(other.units) - Boolean(one.units))) {
    const others = all.filter((page) => !replacements.has(page) && !(texts.includes(page) && page.place[0] === text.place[0]));
    const old = counterpart(others, text);
    if (!old) all.push(text);
    else if (hasWork(text)) replacements.set(old, text);
    else if (text.units && !old.origin) Object.assign(old, knownOfBoth(old, text), { notes: { ...old.notes, ocr: true } });
    else if (hasText(text)) problems.push(`${text.title} is open already.`);
  }
  const atStake = [...replacements.keys()].filter(hasWork);
  if (atStake.length && !confirm(`Replace the translations of ${counted(atStake.length, "page")} with the saved ones?`)) {
    atStake.forEach((page) => replacements.delete(page));
  } else if (atStake.length) {
    remarks.push(`${counted(atStake.length, "page has", "pages have")} the saved translations now.`);
  }
  if (saved.length && (replacements.size || isFirstWork)) adopt(saved.at(-1));
  // Saving the work of several files over one of them would spoil it.
  const isOtherWork = (page) => hasWork(page) && !replacements.has(page) && !texts.includes(page);
  if (saved.length > 1 || (all.some(isOtherWork) && texts.some((text) => hasWork(text) && all.includes(text)))) delete state.chapter.openedFrom;
  replacements.forEach((text, page) => {
    const changes = { lines: text.lines, units: undefined, notes: page.origin ? { ...text.notes, ocr: true } : text.notes };
    Object.assign(page, changes, atStake.includes(page) ? {} : knownOfBoth(text, page));
  });
  arrange(all);
}

/** A file that lists several pages gives their order, and saved work's counts before an OCR file's. */
function knownOfBoth(saved, ocr) {
  const place = saved.names?.length ? (ocr.place ?? saved.place) : saved.place;
  return { names: [...(saved.names ?? []), ...(ocr.names ?? [])], origin: ocr.origin, place };
}

/** Pages that a person has moved stay where they are, as do those that the last release kept with no places. */
function arrange(all, byNameAlone = false) {
  const shown = currentPage();
  const joined = paired(all, byNameAlone);
  const isArranged = state.chapter.isArranged || joined.some((page) => !page.place && !page.picture?.place);
  state.chapter.pages = isArranged ? joined : inOrder(joined);
  state.form.page = pages().includes(shown) ? pages().indexOf(shown) : 0;
  changed("chapter", "form");
}

/** Go on with saved work in its own languages and grouping. */
function adopt({ notes, codes, name }) {
  const openedFrom = /\.json$/i.test(name) ? { name, to: notes.made_for?.to } : undefined;
  Object.assign(state.chapter, { notes, to: codes.to, openedFrom });
  Object.assign(state.form, codes);
  if (notes.made_for?.unit) state.chapter.bubbles = notes.made_for.unit !== "line";
}
