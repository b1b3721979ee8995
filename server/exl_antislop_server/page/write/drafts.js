// A draft is plain `text`, with `rewinds` beside it: each has the place `at` which its `text` was struck out, and its
// `match`. `from` is where the model's last turn began, and `setup` the prompt, bans and settings that it had.
// Whatever would cost text makes a new draft instead.

import { state } from "../core/state.js";

const MOST_DRAFTS = 100;
const MUCH_TEXT = 200; // characters

export const blankDraft = () => ({ text: "", rewinds: [], thought: "", held: "", from: 0, summary: "", problem: "" });

export const currentDraft = () => state.story.drafts[state.story.index] ?? blankDraft();

export function addDraft(draft) {
  const kept = state.story.drafts.filter((other) => other.text || other.thought || other.plain?.text);
  state.story.drafts = [...kept, draft].slice(-MOST_DRAFTS);
  state.story.index = state.story.drafts.length - 1;
  return draft;
}

/** A copy of a draft's first `length` characters. */
export function startOf(draft, length) {
  const rewinds = draft.rewinds.filter(({ at }) => at < length).map((rewind) => ({ ...rewind }));
  return { ...blankDraft(), text: draft.text.slice(0, length), rewinds, thought: length ? draft.thought : "", setup: draft.setup };
}

const SETUP = ["prompt", "chat", "forms", "stops", "tokens", "temperature", "minP"];

export const currentSetup = () => ({ ...Object.fromEntries(SETUP.map((name) => [name, state.form[name]])), bans: state.bans.text });

/** Show another draft, with its own setup. What was changed in the form since stays with the draft that is left. */
export function showDraft(index) {
  if (state.story.drafts.length) currentDraft().setup = currentSetup();
  state.story.index = index;
  const { bans, ...form } = currentDraft().setup ?? currentSetup();
  Object.assign(state.form, form);
  state.bans.text = bans;
}

/** Where two texts differ: they share `head` characters at the start, and `tail` at the end. */
function sharedEnds(old, text) {
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === text[head]) head++;
  while (tail < shorter - head && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  return [head, tail];
}

/** Whether an edit takes out so much at once that the text before it should stay, as a draft of its own. */
export function costsText(draft, text) {
  const [head, tail] = sharedEnds(draft.text, text);
  const lost = draft.text.length - head - tail;
  return lost >= MUCH_TEXT || (lost >= 8 && 2 * lost > draft.text.length);
}

/** Give a draft its edited text. Rewinds move with the words around them, and go with those that are replaced. */
export function editDraft(draft, text) {
  const old = draft.text;
  const [head, tail] = sharedEnds(old, text);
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
