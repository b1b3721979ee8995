// The Write tab's actions.

import { request, untilStopped } from "../core/connection.js";
import { counted } from "../core/dom.js";
import { changed, say, state } from "../core/state.js";
import { addBan, currentBans } from "./bans.js";
import { addDraft, blankDraft, currentDraft, currentSetup, piecesOf, startOf, takeFrame, wordsAt } from "./drafts.js";

const REPLAY_MILLISECONDS = { released: 90, held: 380, rewound: 1100 };
const ENDINGS = { cancelled: "stopped", length: "at the token limit" };

const anySeed = () => Math.floor(Math.random() * 1e6);
const chosenSeed = () => (state.form.seed === "" ? anySeed() : Number(state.form.seed));

export const generate = () => write(() => addDraft(blankDraft()), chosenSeed());

export const writeOn = () => write(currentDraft, chosenSeed());

/** The model's last turn again, with another seed. */
export const tryAgain = () => write(() => addDraft(startOf(currentDraft(), currentDraft().from)), anySeed());

export async function banAndWriteOn(selection) {
  const draft = currentDraft();
  const words = wordsAt(draft.text, selection);
  if (!words) return say("Select some words to ban.");
  await write(async (signal) => {
    const phrase = words.phrase.replace(/\s+/g, " ");
    await untilStopped(addBan(phrase), signal);
    const next = addDraft(startOf(draft, words.start));
    say(`“${phrase}” is now banned. The old text is in draft ${state.story.drafts.indexOf(draft) + 1}.`);
    return next;
  }, chosenSeed());
}

async function whileWriting(work) {
  state.writing = { controller: new AbortController() };
  state.isEditing = false;
  state.notice = null;
  changed();
  try {
    await work(state.writing.controller.signal);
  } catch (error) {
    if (error.name !== "AbortError") throw error;
  } finally {
    state.writing = null;
    changed("story");
  }
}

/** `chooseDraft` is called only once the bans are known to be good, so that a refusal changes nothing. */
function write(chooseDraft, seed) {
  return whileWriting(async (signal) => {
    await untilStopped(currentBans(), signal);
    const draft = await chooseDraft(signal);
    const { phrases, regexes } = await untilStopped(currentBans(), signal);
    draft.text = draft.text.replace(/[ \t]+$/, ""); // a token brings its own space
    draft.rewinds.forEach((rewind) => (rewind.at = Math.min(rewind.at, draft.text.length)));
    const match = state.form.forms ? "forms" : "word";
    const before = { from: draft.from, summary: draft.summary, tokens: draft.tokens };
    Object.assign(draft, { from: draft.text.length, setup: currentSetup() });
    // The text with no bans goes on from its own end, and stays as it is while nothing is compared.
    if (state.form.compare) draft.plain ??= { ...blankDraft(), text: draft.text };
    await Promise.all([
      stream(draft, { ...requestFor(draft.text, seed), slop_phrases: Object.entries(phrases), regex_bans: regexes, match }, signal),
      state.form.compare && stream(draft.plain, { ...requestFor(draft.plain.text, seed), antislop_enabled: false }, signal),
    ]);
    if (draft.from && draft.text.length === draft.from && !draft.problem && !signal.aborted) {
      Object.assign(draft, before); // so Try again redoes the last turn that wrote anything
      say("The model has finished this text. Add a few words under Edit to lead it on, or press Try again.");
    }
  });
}

function requestFor(text, seed) {
  const { prompt, chat, stops, tokens, temperature, minP } = state.form;
  const messages = [{ role: "user", content: prompt }];
  if (text) messages.push({ role: "assistant", content: text });
  return {
    ...(chat ? { messages } : { prompt: prompt + text }),
    stop: stops.split("\n").filter((stop) => stop.trim()).map((stop) => stop.replaceAll("\\n", "\n")),
    max_tokens: Number(tokens),
    temperature: Number(temperature),
    min_p: Number(minP),
    seed,
    split_reasoning: true,
  };
}

async function stream(draft, fields, signal) {
  let start;
  Object.assign(draft, { summary: "", problem: "" });
  const onFrame = (frame) => {
    start ??= performance.now();
    takeFrame(draft, frame);
    changed("story");
  };
  try {
    const done = await request("generate", fields, onFrame, signal);
    draft.tokens = (draft.tokens ?? 0) + done.usage.completion_tokens;
    draft.summary = summaryOf(done, (performance.now() - start) / 1000, fields.seed, draft.tokens);
    if (done.warnings) say(done.warnings);
  } catch (error) {
    if (signal.aborted) draft.summary = ENDINGS.cancelled;
    else draft.problem = error.message;
  }
  draft.held = "";
  changed("story");
}

function summaryOf({ usage, finish_reason }, seconds, seed, total) {
  const tokens = usage.completion_tokens;
  const speed = seconds > 0 && tokens > 1 && `${((tokens - 1) / seconds).toFixed(1)} tokens/s`;
  return [counted(total, "token") + (total > tokens ? `, ${tokens} in the last turn` : ""), speed, `seed ${seed}`, ENDINGS[finish_reason]].filter(Boolean).join(" · ");
}

/** Write the draft out again, slowly enough to follow each rewind. */
export function replay() {
  return whileWriting(async (signal) => {
    state.writing.shown = { ...blankDraft(), thought: currentDraft().thought, plain: currentDraft().plain };
    for (const frame of framesOf(currentDraft())) {
      if (signal.aborted) return;
      takeFrame(state.writing.shown, frame);
      changed();
      await new Promise((resolve) => setTimeout(resolve, REPLAY_MILLISECONDS[frame.event]));
    }
  });
}

function* framesOf(draft) {
  const wordsOf = (text) => text.match(/\s*\S{1,16}|\s+/gu) ?? [];
  for (const { text, rewind } of piecesOf(draft)) {
    for (const word of wordsOf(text)) yield { event: "released", text: word };
    if (!rewind) return;
    let held = "";
    for (const word of wordsOf(rewind.text)) yield { event: "held", text: (held += word) };
    yield { event: "rewound", ...rewind };
  }
}
