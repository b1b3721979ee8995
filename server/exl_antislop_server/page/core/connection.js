// The server: its websocket and its routes as promises, and a connection that comes back by itself.

import { changed, state } from "./state.js";

const LOST = "The connection to the server was lost.";
const RETRY_MILLISECONDS = [300, 600, 1200, 2500]; // and then the last, again and again

export class ServerError extends Error {
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

const listeners = new Map(); // by request id
const whenOpened = [];
let socket;
let key = sessionStorage.getItem("key") ?? "";
let requestCount = 0;
let failures = 0;
let retryTimer;

export const onOpen = (work) => whenOpened.push(work);

/** Why a key cannot be right, if it cannot. A header holds only ASCII. */
export function faultOfKey(text) {
  const [letter] = text.match(/[^ -~]/u) ?? [];
  return letter && `A key has no “${letter}”, only ASCII. If you typed it in full-width characters, switch those off.`;
}

export async function connect(newKey = key) {
  clearTimeout(retryTimer);
  const fault = faultOfKey(newKey);
  if (fault) return setClosed(fault, true);
  key = newKey;
  try {
    // A browser hides why a websocket was refused, so the key is tried over HTTP first.
    state.connection.about = await (await call("workbench/about")).json();
  } catch (error) {
    if (error.code !== "unauthorized") return retry(state.connection.about ? LOST : error.message);
    return setClosed(key ? "That API key is wrong." : "This server needs an API key.", true);
  }
  sessionStorage.setItem("key", key);
  if (!socket) openSocket();
}

function openSocket() {
  const url = new URL(key ? `ws?api_key=${encodeURIComponent(key)}` : "ws", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  socket = new WebSocket(url);
  socket.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    listeners.get(frame.request_id)?.(frame);
  };
  socket.onopen = async () => {
    failures = 0;
    Object.assign(state.connection, { isOpen: true, needsKey: false, problem: "", model: null });
    if (state.notice?.isAboutConnection) state.notice = null;
    whenOpened.forEach((work) => work());
    await refreshModel();
  };
  socket.onclose = () => {
    socket = null;
    listeners.forEach((listener) => listener({ event: "error", code: "lost", message: LOST }));
    retry(LOST);
  };
}

function retry(problem) {
  setClosed(problem, false);
  clearTimeout(retryTimer);
  retryTimer = setTimeout(() => connect(), RETRY_MILLISECONDS[failures++] ?? RETRY_MILLISECONDS.at(-1));
}

function setClosed(problem, needsKey) {
  Object.assign(state.connection, { isOpen: false, problem, needsKey });
  changed();
}

export async function refreshModel() {
  state.connection.model = await request("info").catch(() => ({}));
  changed();
}

/** Run a websocket action. `onFrame` gets each frame before the last; the result is `done`, or a ServerError. */
export function request(action, fields = {}, onFrame = () => {}, signal = undefined) {
  const request_id = String(++requestCount);
  const message = JSON.stringify({ action, request_id, ...fields });
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    if (socket?.readyState !== WebSocket.OPEN) throw new ServerError({ code: "lost", message: LOST });
    checkSize("This request", new Blob([message]).size, state.connection.about.limits.text);
    const cancel = () => {
      socket?.send(JSON.stringify({ action: "cancel", request_id }));
      listeners.delete(request_id); // a server that is frozen must not keep the page waiting
      reject(signal.reason);
    };
    listeners.set(request_id, (frame) => {
      if (frame.event !== "done" && frame.event !== "error") return onFrame(frame);
      listeners.delete(request_id);
      signal?.removeEventListener("abort", cancel);
      if (frame.event === "done") resolve(frame);
      else reject(new ServerError(frame));
    });
    socket.send(message);
    signal?.addEventListener("abort", cancel);
  });
}

/** Wait for the server only until Stop is pressed, since it may be frozen. */
export const untilStopped = (promise, signal) =>
  Promise.race([promise, new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)))]);

/** Fetch from a route, with the key. Anything but success is a ServerError. */
export async function call(path, { headers, ...options } = {}) {
  const response = await fetch(path, { ...options, headers: { "x-api-key": key, ...headers } }).catch(() => {
    options.signal?.throwIfAborted();
    throw new ServerError({ code: "lost", message: "The server cannot be reached." });
  });
  if (response.ok) return response;
  const fromAProxy = { error: { message: `The server answered with status ${response.status}.` } };
  throw new ServerError((await response.json().catch(() => fromAProxy)).error);
}

/** Send fields and files to one of the page's own routes. What is past a limit is refused here, unsent. */
export async function upload(route, fields, files = [], signal = undefined) {
  if (!state.connection.isOpen) throw new ServerError({ code: "lost", message: "The server is not connected." });
  const { limits } = state.connection.about;
  const head = new Blob([JSON.stringify({ ...fields, names: files.map((file) => file.name) })]);
  checkSize("This request", head.size, limits.text);
  files.forEach((file) => checkSize(file.name, file.size, isPicture(file) ? limits.picture : limits.text));
  checkSize("The chapter", files.reduce((sum, file) => sum + file.size, 0), limits.upload);
  if (files.length > limits.files) throw new Error(`That is too many pages: the limit is ${limits.files}.`);
  const body = new FormData();
  body.append("fields", head);
  files.forEach((file) => body.append("file", file, "file"));
  return call(`workbench/${route}`, { method: "POST", body, signal });
}

export const isPicture = ({ name }) =>
  state.connection.about.picture_suffixes.some((suffix) => name.toLowerCase().endsWith(suffix));

function checkSize(what, bytes, limit) {
  const message = `${what} is too large: the limit is ${(limit / 2 ** 20).toLocaleString("en")} MiB.`;
  if (bytes > limit) throw new ServerError({ code: "too_large", message });
}

/** The JSON in each server-sent event of a response. An error among them is thrown. */
export async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const lost = () => Promise.reject(new ServerError({ code: "lost", message: LOST }));
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read().catch(lost)).done; ) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new ServerError(event.error);
      yield event;
    }
  }
}

/** An image that came as `{ type, data }`, in base64. */
export function imageOf({ type, data }, name) {
  const letters = atob(data);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return new File([bytes], name, { type });
}
