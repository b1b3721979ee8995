// Draws the Write tab. Held and rewound text are attributes that the style sheet shows, so they are never copied.

import { command, keysOf } from "../core/controls.js";
import { $, copyText, counted, download, drawList, element, put } from "../core/dom.js";
import { changed, draw, onDraw, say, state } from "../core/state.js";
import { currentBans } from "./bans.js";
import { addDraft, blankDraft, costsText, currentDraft, editDraft, piecesOf, showDraft, startOf } from "./drafts.js";
import { banAndWriteOn, generate, replay, tryAgain, writeOn } from "./writing.js";

const isIdle = () => !state.writing;
const canWrite = () => isIdle() && state.connection.isOpen;
const hasText = () => currentDraft().text !== "";

export function setUpWrite() {
  const checked = (action) => () => {
    if (!$("write-form").reportValidity()) return;
    if (!state.isEditing) $("drafts").scrollIntoView({ block: "nearest" });
    return action();
  };
  $("write-form").onsubmit = (event) => event.preventDefault();
  command("generate", checked(generate), canWrite);
  command("continue", checked(writeOn), () => canWrite() && hasText());
  command("again", checked(tryAgain), () => canWrite() && state.story.drafts.length > 0);
  command("ban", checked(() => banAndWriteOn(currentSelection())), () => canWrite() && currentSelection() !== null);
  command("stop", () => state.writing.controller.abort(), () => !isIdle());
  command("replay", replay, () => isIdle() && hasText());
  command("edit", toggleEditing, isIdle);
  command("copy", () => copy(currentDraft()), hasText);
  command("copy-plain", () => copy(currentDraft().plain), () => Boolean(currentDraft().plain?.text));
  document.querySelectorAll(".panes .text").forEach((text) => (text.onkeydown = selectAllWithin));
  command("save-story", () => download("story.txt", currentDraft().text), hasText);
  command("older", () => turnDraft(-1), () => isIdle() && state.story.index > 0);
  command("newer", () => turnDraft(1), () => isIdle() && state.story.index < state.story.drafts.length - 1);
  $("editor").oninput = () => {
    const [draft, text] = [currentDraft(), $("editor").value];
    const isNew = !state.story.drafts.length || costsText(draft, text);
    editDraft(isNew ? addDraft({ ...startOf(draft, draft.text.length), from: draft.from }) : draft, text);
    changed("story");
  };
  $("ban").onmousedown = (event) => event.preventDefault(); // pressing it would end the selection
  document.addEventListener("selectionchange", () => changed());
  onDraw(drawWrite);
}

const copy = ({ text }) => say(copyText(text) ? "Copied." : "The browser refused to copy.");

function selectAllWithin(event) {
  if (keysOf(event) !== "Control+A") return;
  event.preventDefault();
  getSelection().selectAllChildren(event.currentTarget);
}

function turnDraft(step) {
  showDraft(state.story.index + step);
  changed("story", "form", "bans");
  currentBans().catch(() => {}); // the view shows a problem
}

function toggleEditing() {
  const end = currentDraft().text.length;
  const selection = currentSelection() ?? { start: end, end };
  state.isEditing = !state.isEditing;
  draw();
  $(state.isEditing ? "editor" : "edit").focus();
  if (state.isEditing) $("editor").setSelectionRange(selection.start, selection.end);
}

/** `start` and `end` in the draft's text. No copy is kept, since a key can overtake the `selectionchange` before it. */
function currentSelection() {
  const { start, end } = state.isEditing ? selectionInEditor() : selectionInStory();
  return start < end ? { start, end } : null;
}

const selectionInEditor = () => ({ start: $("editor").selectionStart, end: $("editor").selectionEnd });

function selectionInStory() {
  const story = $("banned").querySelector(".text");
  const range = getSelection().rangeCount ? getSelection().getRangeAt(0) : null;
  if (!range || !story.contains(range.startContainer)) return {};
  const before = new Range();
  before.setStart(story, 0);
  before.setEnd(range.startContainer, range.startOffset);
  const start = before.toString().length;
  return { start, end: Math.min(start + range.toString().length, story.textContent.length) };
}

function drawWrite() {
  if (state.form.tab !== "write") return;
  const { story, writing, isEditing } = state;
  const draft = writing?.shown ?? currentDraft();
  put($("draft-number"), "textContent", story.drafts.length ? `Draft ${story.index + 1} of ${story.drafts.length}` : "No draft yet");
  put($("edit"), "ariaPressed", String(isEditing));
  put($("editor"), "hidden", !isEditing);
  if (isEditing) put($("editor"), "value", draft.text.replaceAll("\r\n", "\n"));
  put($("banned").querySelector(".text"), "hidden", isEditing);
  put($("plain"), "hidden", !draft.plain);
  $("drafts").classList.toggle("compared", Boolean(draft.plain));
  $("drafts").classList.toggle("clean", !state.form.showsRewinds);
  drawPane($("banned"), draft);
  if (draft.plain) drawPane($("plain"), draft.plain);
}

function drawPane(pane, draft) {
  const [stats, thought, text] = [".stats", ".thought", ".text"].map((selector) => pane.querySelector(selector));
  const isRunning = !isIdle() && !draft.summary && !draft.problem;
  const isBlank = !draft.text && !draft.summary && !isRunning;
  const counts = isBlank ? [] : [counted(draft.rewinds.length, "rewind"), draft.summary];
  put(stats, "textContent", draft.problem || (isRunning ? "Writing…" : counts.filter(Boolean).join(" · ")));
  stats.classList.toggle("error", Boolean(draft.problem));
  put(thought, "hidden", !draft.thought.trim());
  put(thought.lastElementChild, "textContent", draft.thought.trim());

  const wasAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 40;
  drawList(text, piecesOf(draft), createPiece, drawPiece);
  put(text.dataset, "held", isRunning ? draft.held : "");
  text.classList.toggle("running", isRunning);
  text.classList.toggle("blank", isBlank);
  if (isRunning && wasAtEnd) text.scrollTop = text.scrollHeight;
}

const createPiece = () => element("span", {}, "", element("del"));

function drawPiece({ firstChild: words, lastChild: struck }, { text, rewind }) {
  if (!text.startsWith(words.data)) words.data = text;
  else if (text.length > words.length) words.appendData(text.slice(words.length)); // this keeps a selection
  put(struck, "hidden", !rewind);
  put(struck.dataset, "text", rewind?.text ?? "");
  put(struck.dataset, "rule", rewind && !repeatsItsRule(rewind) ? rewind.match : "");
  put(struck, "title", rewind ? `Ban: ${rewind.match}` : "");
}

/** A phrase only ever strikes out itself, in one of its forms. A regex says something more. */
const repeatsItsRule = ({ text, match }) => !/[\\[({|*+?^$]/.test(match) || text.toLowerCase().includes(match.toLowerCase());
