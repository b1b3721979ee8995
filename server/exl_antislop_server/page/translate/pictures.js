// The pages' images, and the chapter's other files. They stay in the browser's storage, and only the one on show is decoded.

import { state, warnUnsaved } from "../core/state.js";
import { keepOnly, read, write } from "../core/storage.js";
import { keptForUndo } from "./history.js";

const unstored = new Map(); // what the browser had no room for, until the page is closed

export async function storePicture(file) {
  const key = crypto.getRandomValues(new Uint32Array(3)).join("-");
  await write("pictures", key, file).catch((error) => {
    unstored.set(key, file);
    warnUnsaved(error);
  });
  return key;
}

export async function fileOf({ key, name }) {
  const file = unstored.get(key) ?? (await read("pictures", key));
  if (!file) throw Object.assign(new Error("the browser no longer has its image; open it again"), { code: "invalid_file" });
  return new File([file], name, { type: file.type });
}

export function forgetUnusedPictures() {
  const filesOf = ({ picture, pages = [], fonts = [], others = [] }) => [picture, ...pages.flatMap(filesOf), ...fonts, ...others];
  const keys = [...new Set([state.chapter, ...keptForUndo()].flatMap(filesOf))].map((file) => file?.key);
  keepOnly("pictures", keys).catch(() => {}); // with no storage there is nothing to forget
}
