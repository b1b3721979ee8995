// The chosen line's lettering, and the page's boxes: drawing, moving, splitting, merging and reordering them.

import { command } from "../core/controls.js";
import { $, drawList, element, put } from "../core/dom.js";
import { changed, complain, onDraw, state } from "../core/state.js";
import { currentPage, isWaiting, layouts, linesOf, ownLinesOf, statusOf } from "./chapter.js";
import { Step } from "./history.js";
import { letter } from "./running.js";

const SWITCHES = ["italic", "capitals", "vertical"];
const UNTRANSLATED = "-00000000"; // the checksum of no translation, by which one that is typed into the saved file is known
const LEAST_DRAG = 6; // pixels on the screen; less is a tap
const LEAST_SIZE = 4;
const USUAL_SIZE = 16; // for a line that is not drawn yet

const chosen = () => linesOf(currentPage())[state.line];
const rectangle = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];
const outlinesOf = (line) => (line.polygons?.length ? line.polygons : [line.polygon]);

const isYours = (line) => ["edited", "outdated"].includes(statusOf(line));

/** Where a line's lettering may go. Its source's own box is often a narrow column. */
function boxOf(line) {
  const room = state.form.view === "lettered" ? layouts.get(line)?.room : undefined;
  return line.style?.box ?? room ?? boundsOf([line.polygon]);
}

/** The size that the letterer gave the chosen line, or else the one that it has in the overlay. */
function automaticSize() {
  const share = parseFloat($("sheet").querySelectorAll(".words")[state.line]?.style.fontSize) / 100;
  const size = layouts.get(chosen())?.size ?? Math.round(share * currentPage().picture?.width);
  return Math.max(size || USUAL_SIZE, LEAST_SIZE);
}

function boundsOf(polygons) {
  const [xs, ys] = [0, 1].map((axis) => polygons.flat().map((point) => point[axis]));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

export function setUpTypesetting() {
  const mayRearrange = () => Boolean(chosen()) && state.run?.page !== currentPage();
  const hasNext = () => mayRearrange() && state.line < linesOf(currentPage()).length - 1;
  $("type-size").onchange = ({ target }) => target.reportValidity() && setStyle("the size", { size: Number(target.value) || undefined });
  $("type-size").onkeydown = ({ key, target }) => {
    if (!target.value && (key === "ArrowUp" || key === "ArrowDown")) target.value = automaticSize();
  };
  $("type-size").onblur = () => changed();
  $("type-font").onchange = ({ target }) => setStyle("the font", { font: target.value || undefined });
  for (const name of SWITCHES) {
    // Text that would run in columns by itself can be made to run across, so that switch has three states.
    const next = (value) => (value ? (name === "vertical" ? false : undefined) : value === false ? undefined : true);
    command(`type-${name}`, () => setStyle(name, { [name]: next(chosen().style?.[name]) }));
  }
  command("type-reset", () => new Step("resetting the lettering").change(own(), { style: undefined }), () => Boolean(chosen()?.style));
  command("line-earlier", () => moveLine(-1), () => mayRearrange() && state.line > 0);
  command("line-later", () => moveLine(1), hasNext);
  command("line-split", split, mayRearrange);
  command("line-merge", merge, hasNext);
  command("line-remove", () => replaceLines("removing a box", 1, []), mayRearrange);
  command("draw-box", toggleDrawing, () => Boolean(currentPage()?.picture) && state.run?.page !== currentPage());
  $("sheet").onpointerdown = startDrag;
  onDraw(drawTypesetting);
}

const own = () => ownLinesOf(currentPage())[state.line];

function setStyle(name, changes, line = own()) {
  const fields = Object.entries({ ...line.style, ...changes }).filter(([, value]) => value !== undefined);
  new Step(`setting ${name}`).change(line, { style: fields.length ? Object.fromEntries(fields) : undefined });
}

/** Put `lines` in the place of `count` lines, from the chosen one on. */
function replaceLines(name, count, lines, start = state.line) {
  const page = currentPage();
  new Step(name).change(page, { lines: linesOf(page).toSpliced(start, count, ...lines), units: undefined });
  state.line = lines.length ? start : null;
}

function moveLine(step) {
  const [start, lines] = [Math.min(state.line, state.line + step), ownLinesOf(currentPage())];
  const end = state.line + step;
  replaceLines("moving a line", 2, [lines[start + 1], lines[start]], start);
  state.line = end;
}

/** A line of these outlines. It waits, unless it is given a translation. */
function lineOf(polygons, source, translation = "", status = "edited") {
  const text = translation ? { translation, status } : { translation, status: "waiting", checksum: UNTRANSLATED };
  return { polygon: rectangle(boundsOf(polygons)), source, ...text, polygons };
}

const joined = (one, other) => (/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\u3000-\u303f]$/u.test(one) ? one + other : `${one} ${other}`.trim());

/** The model's translations wait to be made again for the whole. If either is a person's, both are kept. */
function merge() {
  const [one, other] = ownLinesOf(currentPage()).slice(state.line);
  const translation = [one, other].some(isYours) ? joined(one.translation, other.translation) : "";
  const { box, ...style } = one.style ?? {};
  const line = lineOf([...outlinesOf(one), ...outlinesOf(other)], joined(one.source, other.source), translation);
  replaceLines("merging two boxes", 2, [Object.keys(style).length ? { ...line, style } : line]);
}

/** At the caret in its source, or else in the middle. A person's translation is cut about as far along, and flagged if in mid-sentence. */
function split() {
  const line = own();
  const caret = $("lines").children[state.line].querySelector(".source").selectionStart;
  const at = caret > 0 && caret < line.source.length ? caret : cutNear(line.source, 0.5);
  const share = at / line.source.length || 0.5;
  const translation = isYours(line) ? line.translation : "";
  const cut = cutNear(translation, share);
  const isBetweenSentences = new Intl.Segmenter(undefined, { granularity: "sentence" }).segment(translation).containing(cut)?.index === cut;
  const status = isBetweenSentences ? statusOf(line) : "outdated";
  const [first, second] = splitOutlines(outlinesOf(line), share);
  replaceLines("splitting a box", 1, [
    lineOf(first, line.source.slice(0, at).trim(), translation.slice(0, cut).trim(), status),
    lineOf(second, line.source.slice(at).trim(), translation.slice(cut).trim(), status),
  ]);
}

/** The start of the word that is nearest to this share of a text. */
function cutNear(text, share) {
  const starts = [...new Intl.Segmenter(undefined, { granularity: "word" }).segment(text)].filter((word) => word.isWordLike && word.index);
  const distance = ({ index }) => Math.abs(index - share * text.length);
  return starts.toSorted((one, other) => distance(one) - distance(other))[0]?.index ?? text.length;
}

function splitOutlines(polygons, share) {
  if (polygons.length > 1) {
    const count = Math.min(Math.max(Math.round(share * polygons.length), 1), polygons.length - 1);
    return [polygons.slice(0, count), polygons.slice(count)];
  }
  const [left, top, right, bottom] = boundsOf(polygons);
  const [x, y] = [Math.round(left + share * (right - left)), Math.round(top + share * (bottom - top))];
  const halves = right - left > bottom - top ? [[left, top, x, bottom], [x, top, right, bottom]] : [[left, top, right, y], [left, y, right, bottom]];
  return halves.map((half) => [rectangle(half)]);
}

function toggleDrawing() {
  state.isDrawing = !state.isDrawing;
  changed();
}

/** Dragging draws a new box, or moves the chosen one, or by its corner resizes it. */
function startDrag(down) {
  const picture = currentPage()?.picture;
  const isOnFrame = down.target.closest("#frame");
  if (!picture || down.button || state.dragged || !(state.isDrawing || isOnFrame)) return;
  down.preventDefault();
  const sheet = $("sheet").firstElementChild.getBoundingClientRect();
  const scale = picture.width / sheet.width;
  const [x, y] = [(down.clientX - sheet.left) * scale, (down.clientY - sheet.top) * scale];
  const [left, top, right, bottom] = state.isDrawing ? [x, y, x, y] : boxOf(chosen());
  const isMove = !state.isDrawing && down.target.id === "frame";
  const within = (value, axis) => Math.round(Math.min(Math.max(value, 0), axis % 2 ? picture.height : picture.width));
  let shift = null;
  $("sheet").setPointerCapture(down.pointerId);
  $("sheet").onpointermove = ({ clientX, clientY }) => {
    if (!state.dragged && Math.hypot(clientX - down.clientX, clientY - down.clientY) < LEAST_DRAG) return;
    shift = [(clientX - down.clientX) * scale, (clientY - down.clientY) * scale];
    if (isMove) state.dragged = shifted([left, top, right, bottom], shift, picture);
    else state.dragged = boundsOf([[[left, top], [right + shift[0], bottom + shift[1]]]]).map(within);
    changed();
  };
  $("sheet").onlostpointercapture = async () => {
    const box = state.dragged;
    $("sheet").onpointermove = $("sheet").onlostpointercapture = null;
    if (box && isMove) await endMove(box, shift).catch(complain);
    state.dragged = null;
    if (box && !isMove && box[0] < box[2] && box[1] < box[3]) endDrag(box);
    changed();
  };
}

/** A box that is moved stops at the page's edge, and keeps its size. */
function shifted(box, shift, { width, height }) {
  const within = (axis, end) => Math.min(Math.max(shift[axis], Math.min(-box[axis], 0)), Math.max(end - box[axis + 2], 0));
  const distances = [within(0, width), within(1, height)].map(Math.round);
  return box.map((side, axis) => Math.round(side) + distances[axis % 2]);
}

/** The first move takes along the room that the bubble has. Only the letterer knows it, so without one the frame stands in. */
async function endMove(frameBox, shift) {
  const [page, line] = [currentPage(), own()];
  if (!line.style?.box && !layouts.get(line)?.room && !isWaiting(line)) await letter(page).catch(() => {});
  const room = !line.style?.box && layouts.get(line)?.room;
  setStyle("the box", { box: room ? shifted(room, shift, page.picture) : frameBox }, line);
}

function endDrag(box) {
  if (!state.isDrawing) return setStyle("the box", { box });
  state.isDrawing = false;
  const count = linesOf(currentPage()).length;
  replaceLines("drawing a box", 0, [lineOf([rectangle(box)], "")], state.line === null ? count : state.line + 1);
  $("sheet").dispatchEvent(new CustomEvent("choose", { detail: { index: state.line, part: "source" } }));
}

const frame = element("div", { id: "frame", title: "Drag to move the lettering" }, element("div", { title: "Drag to resize" }));

function drawTypesetting() {
  if (state.form.tab !== "translate") return;
  const [line, picture] = [chosen(), currentPage()?.picture];
  put($("draw-box"), "ariaPressed", String(Boolean(state.isDrawing)));
  $("sheet").classList.toggle("drawing", Boolean(state.isDrawing));
  drawFrame(picture && (state.dragged ?? (line && !state.isDrawing && boxOf(line))), picture);
  put($("typeset"), "hidden", !line);
  if (!line) return;
  const style = line.style ?? {};
  drawSize(line, style.size);
  for (const name of SWITCHES) put($(`type-${name}`), "ariaPressed", String(Boolean(style[name])));
  put($("type-vertical"), "textContent", style.vertical === false ? "Across" : "Columns");
  const families = new Set(["", ...(state.chapter.fonts ?? []).map(({ family }) => family), style.font ?? ""]);
  drawList($("type-font"), [...families], () => element("option"), (option, family) => {
    put(option, "textContent", family || "Default font");
    put(option, "value", family);
  });
  put($("type-font"), "value", style.font ?? "");
}

let sized = {}; // the line and size that the field was last given

/** What is being typed stays, unless the line or its size changes, as by Undo. */
function drawSize(line, size) {
  const isTypedIn = document.activeElement === $("type-size") && sized.line === line && sized.size === size;
  if (!isTypedIn) put($("type-size"), "value", String(size ?? automaticSize()));
  $("type-size").classList.toggle("automatic", !size);
  sized = { line, size };
}

function drawFrame(box, picture) {
  const sheet = $("sheet").firstElementChild;
  if (!box || !sheet) return frame.remove();
  if (frame.parentNode !== sheet) sheet.append(frame);
  const [left, top, right, bottom] = box.map((side, axis) => (100 * side) / (axis % 2 ? picture.height : picture.width));
  frame.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
}
