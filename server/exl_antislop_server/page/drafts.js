// A draft is plain `text`, with `rewinds` beside it: each has the place `at` which its `text` was struck out, and its
// `match`. `from` is where the model last began. Whatever would cost text makes a new draft instead.

import { state } from "./state.js";

const MOST_DRAFTS = 100;

export const blankDraft = () => ({ text: "", rewinds: [], thought: "", held: "", from: 0, summary: "", problem: "" });

export const currentDraft = () => state.story.drafts[state.story.index] ?? blankDraft();

export function addDraft(draft) {
  const kept = state.story.drafts.filter((other) => other.text || other.thought);
  state.story.drafts = [...kept, draft].slice(-MOST_DRAFTS);
  state.story.index = state.story.drafts.length - 1;
  return draft;
}

/** A copy of a draft's first `length` characters. */
export function startOf(draft, length) {
  const rewinds = draft.rewinds.filter(({ at }) => at < length).map((rewind) => ({ ...rewind }));
  return { ...blankDraft(), text: draft.text.slice(0, length), rewinds, thought: length ? draft.thought : "" };
}

/** Give a draft its edited text. Rewinds move with the words around them, and go with those that are replaced. */
export function editDraft(draft, text) {
  const old = draft.text;
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === text[head]) head++;
  while (tail < shorter - head && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  const isReplaced = (at) => head < at && at < old.length - tail;
  const moved = (at) => (at <= head ? at : Math.max(head, at + text.length - old.length));
  draft.rewinds = draft.rewinds.filter(({ at }) => !isReplaced(at)).map((one) => ({ ...one, at: moved(one.at) }));
  Object.assign(draft, { text, from: moved(draft.from) });
}

/** Add a frame of the `generate` action. */
export function takeFrame(draft, { event, text, match }) {
  draft.held = event === "held" ? text : "";
  if (event === "released") draft.text += text;
  if (event === "reasoning") draft.thought += text;
  if (event === "rewound") draft.rewinds.push({ at: draft.text.length, text, match });
}

/** A draft's text, cut at its rewinds: each piece has the `text` before a `rewind`, and the last has none. */
export function piecesOf({ text, rewinds }) {
  return [...rewinds, null].map((rewind, index) => ({ text: text.slice(rewinds[index - 1]?.at, rewind?.at), rewind }));
}

/** A selection, widened to whole words and without the spaces and punctuation around them, since bans match words. */
export function wordsAt(text, { start, end }) {
  const segments = [...new Intl.Segmenter(undefined, { granularity: "word" }).segment(text)];
  const touched = segments.filter(({ index, segment }) => index < end && index + segment.length > start);
  const words = touched.filter(({ isWordLike }) => isWordLike);
  const chosen = words.length ? words : touched.filter(({ segment }) => segment.trim());
  if (!chosen.length) return null;
  return { start: chosen[0].index, phrase: text.slice(chosen[0].index, chosen.at(-1).index + chosen.at(-1).segment.length) };
}
