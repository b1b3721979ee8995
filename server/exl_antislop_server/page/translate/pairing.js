// Puts a chapter together from images and texts, so that the order in which they were dropped does not matter.
// A page of text has the `names` of the files that hold it alone, and the `origin` of its OCR result if that is open.
// It and its picture each have a `place`: a file's name, and an index in that file.

import { hasText, hasWork, linesOf } from "./chapter.js";

export const naturally = new Intl.Collator("en", { numeric: true }).compare;
const folded = (path) => path.replaceAll("\\", "/").normalize("NFC").toLowerCase();
const baseName = (path) => folded(path).split("/").at(-1);
export const withoutSuffix = (name) => name.replace(/\.\w+$/, "");

/** The checksum of the image that a text was made from, if it says. */
const imageChecksum = ({ notes }) => notes.image_input ?? (notes.image && !notes.ocr ? notes.input : undefined);

const CHECKSUM_CLUES = [
  (text, picture) => imageChecksum(text) === picture.input && folded(text.notes.image ?? "") === folded(picture.name),
  (text, picture) => [imageChecksum(text), text.notes.input].includes(picture.input),
];
const NAME_CLUES = [
  ({ notes }, picture) => notes.image && folded(notes.image) === folded(picture.name),
  ({ notes }, picture) => notes.image && baseName(notes.image) === baseName(picture.name),
  ({ notes }, picture) => notes.image && withoutSuffix(baseName(notes.image)) === withoutSuffix(baseName(picture.name)),
  ({ names = [], notes }, picture) =>
    !notes.image && names.some((name) => namesItsImage(baseName(name), withoutSuffix(baseName(picture.name)))),
];

/** As OCR programs and the command line name their results: p1.txt, p1_res.json, gt_p1.txt, p1.png.en.json. */
const namesItsImage = (file, stem) => [`${stem}.`, `${stem}_res.`, `gt_${stem}.`].some((start) => file.startsWith(start));

/** The open page that a new text is another version of, if there is one. A checksum that differs rules one out. */
export function counterpart(pages, text) {
  const { input, image } = text.notes;
  const candidates = pages.filter(hasText);
  const inputOf = (page) => page.notes?.input ?? page.picture?.input;
  const hasInput = (page) => input && inputOf(page) === input;
  const hasImage = (page) => image && (page.notes?.image ?? page.picture?.name) === image;
  const stems = (page) => (page.names ?? []).map((name) => baseName(name).split(".")[0]);
  const hasName = (page) => stems(page).some((stem) => stems(text).includes(stem));
  // Two pages may have the same text, so an OCR result is only that of a page which has none yet, or has this one.
  const alike = candidates.filter((page) => hasInput(page) && !(text.origin && page.origin && page.origin !== text.origin));
  const isUnchecked = (page) => !text.units && (!input || !inputOf(page));
  return alike.find(hasImage) ?? alike.find(hasName) ?? alike[0] ?? candidates.find((page) => isUnchecked(page) && hasImage(page));
}

/** The pages, with each text joined to its image. With `byNameAlone`, a checksum that differs is overruled. */
export function paired(given, byNameAlone = false) {
  const pages = given.flatMap(withoutItsGuess);
  const absorbed = new Set();
  const loose = () => pages.filter((page) => !page.picture && !absorbed.has(page));
  const withPictures = () => pages.filter((page) => page.picture && !absorbed.has(page));
  const join = (text, image) => {
    const [first, second] = pages.indexOf(text) < pages.indexOf(image) ? [text, image] : [image, text];
    const { lines, units, notes, names, origin, place } = hasWork(image) || (hasText(image) && !hasText(text)) ? image : text;
    Object.assign(first, { lines, units, notes, names, origin, place, picture: image.picture, title: image.picture.name });
    absorbed.add(second);
    return first;
  };
  const follow = (clues, mayTake) => {
    for (const clue of clues) {
      let images = withPictures();
      for (const text of loose()) {
        const found = images.filter((image) => clue(text, image.picture) && mayTake(text, image));
        if (found.length !== 1) continue;
        join(text, found[0]);
        images = withPictures();
      }
    }
  };
  const isFree = (text, image) => !hasText(image);
  const mayBeOf = (text) => byNameAlone || !imageChecksum(text);
  follow(CHECKSUM_CLUES, isFree);
  follow(NAME_CLUES, (text, image) => isFree(text, image) && mayBeOf(text));
  // Saved work that was read from an image takes the place of that image's OCR file, whichever came first.
  follow(CHECKSUM_CLUES, (text, image) => !hasWork(text) || !hasWork(image));
  follow(NAME_CLUES, (text, image) => text.units && hasWork(image) && !image.notes?.ocr && !withPictures().some((page) => !hasText(page)));

  const [unnamed, spare] = [loose().filter((text) => !text.notes.image), withPictures().filter((page) => !hasText(page))].map(inOrder);
  if (unnamed.length === spare.length && unnamed.every((text, index) => liesOn(text, spare[index].picture))) {
    unnamed.forEach((text, index) => (join(text, spare[index]).isGuess = true));
  }
  return pages.filter((page) => !absorbed.has(page));
}

/** A guess gives way to whatever is dropped later. */
function withoutItsGuess(page) {
  if (!page.isGuess) return [page];
  const { picture } = page;
  Object.assign(page, { picture: undefined, isGuess: false, title: page.origin ?? page.names?.[0] ?? page.title });
  return [page, { title: picture.name, picture }];
}

/** The texts that are kept from an image of their own image's name, since it is not the one that they were made from. */
export const heldBack = (pages) =>
  pages.filter((text) => !text.picture && imageChecksum(text))
    .filter((text) => pages.some((page) => page.picture && !hasText(page) && NAME_CLUES.some((clue) => clue(text, page.picture))));

function liesOn(text, { width, height }) {
  return linesOf(text).every(({ polygon }) => polygon.some(([x, y]) => x < width && y < height));
}

/** By their images' places, or else their texts'. The pages that one file lists keep its order among themselves. */
export function inOrder(pages) {
  const placeOf = (page) => page.picture?.place ?? page.place ?? ["", 0];
  const byPlace = (one, other) => naturally(placeOf(one)[0], placeOf(other)[0]) || placeOf(one)[1] - placeOf(other)[1];
  const sorted = pages.toSorted(byPlace);
  const lists = Map.groupBy(sorted.filter((page) => page.place), (page) => page.place[0]);
  lists.forEach((list) => list.sort((one, other) => one.place[1] - other.place[1]));
  return sorted.map((page) => (page.place ? lists.get(page.place[0]).shift() : page));
}
