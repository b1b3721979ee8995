// Decides which image belongs to which page of text, whichever came first. A page is never given one by a guess
// that its own file contradicts.

import { hasText, linesOf } from "./chapter.js";

const folded = (path) => path.replaceAll("\\", "/").normalize("NFC").toLowerCase();
const baseName = (path) => folded(path).split("/").at(-1);
export const withoutSuffix = (name) => name.replace(/\.\w+$/, "");

/** Tests of a page of text and a picture, surest first. A text that `isAlone` in its file has that name as its `origin`. */
const CLUES = [
  ({ notes }, picture) => notes.input === picture.input && (!notes.image || folded(notes.image) === folded(picture.name)),
  ({ notes }, picture) => notes.input === picture.input,
  ({ notes }, picture) => notes.image && folded(notes.image) === folded(picture.name),
  ({ notes }, picture) => notes.image && baseName(notes.image) === baseName(picture.name),
  ({ notes }, picture) => notes.image && withoutSuffix(baseName(notes.image)) === withoutSuffix(baseName(picture.name)),
  ({ origin, isAlone, notes }, picture) =>
    isAlone && !notes.image && namesItsImage(baseName(origin), withoutSuffix(baseName(picture.name))),
];

/** As OCR programs and the command line name their results: p1.txt, p1_res.json, gt_p1.txt, p1.png.en.json. */
const namesItsImage = (file, stem) => [`${stem}.`, `${stem}_res.`, `gt_${stem}.`].some((start) => file.startsWith(start));

/** The pages, with each text that lacks an image joined to its image, in the place of whichever came first. */
export function paired(pages) {
  const texts = new Set(pages.filter((page) => !page.picture));
  const images = new Set(pages.filter((page) => page.picture && !hasText(page)));
  const absorbed = new Set();
  const join = (text, image) => {
    const [first, second] = pages.indexOf(text) < pages.indexOf(image) ? [text, image] : [image, text];
    Object.assign(first, { ...text, picture: image.picture, title: image.title });
    texts.delete(text);
    images.delete(image);
    absorbed.add(second);
  };
  for (const clue of CLUES) {
    for (const text of texts) {
      const found = [...images].filter((image) => clue(text, image.picture));
      if (found.length === 1) join(text, found[0]);
    }
  }
  const [unnamed, spare] = [[...texts].filter((text) => !text.notes.image), [...images]];
  if (unnamed.length === spare.length && unnamed.every((text, index) => liesOn(text, spare[index].picture))) {
    unnamed.forEach((text, index) => join(text, spare[index]));
  }
  return pages.filter((page) => !absorbed.has(page));
}

function liesOn(text, { width, height }) {
  return linesOf(text).every(({ polygon }) => polygon.some(([x, y]) => x < width && y < height));
}

/** The open page with text that a new one is another version of, if there is one. */
export function counterpart(pages, text) {
  const { input, image } = text.notes;
  const candidates = pages.filter(hasText);
  const hasInput = (page) => input && (page.notes?.input ?? page.picture?.input) === input;
  const hasImage = (page) => image && (page.notes?.image ?? page.picture?.name) === image;
  // Two pages may have the same text, and another chapter may name its images alike, so an OCR result needs both.
  if (text.units) return candidates.find((page) => hasInput(page) && (hasImage(page) || page.origin === text.origin));
  return candidates.find((page) => hasInput(page) && hasImage(page)) ?? candidates.find(hasInput) ?? candidates.find(hasImage);
}
